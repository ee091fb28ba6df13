"""One round for one device model: read samples, fit, compare with the live model, and publish the better."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuloom_perf.devices import DeviceSpec
from gpuloom_perf.features import KernelFeatures
from gpuloom_perf.forest import STORE_KIND, BadForestError, Forest, forest_inputs
from gpuloom_perf.roofline import roofline_us
from gpuloom_rpc.errors import UnavailableError
from gpuloom_store.database import Database
from gpuloom_store.models import CorruptModelError, load_model, model_versions, publish_model
from gpuloom_store.samples import Sample, newest_samples, trim_samples
from gpuloom_store.trainings import claim_training, finish_training
from gpuloom_trainer.outcome import Outcome
from gpuloom_trainer.schedule import MIN_NEW_SAMPLES

ROUND_LIMIT_S = 300
_SAMPLES_KEPT = 20_000
_HELD_OUT_SHARE = 0.25

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Dataset:
    ids: NDArray[np.int64]
    inputs: NDArray[np.float32]
    log_ratios: NDArray[np.float64]


def train(database: Database, device_model: str) -> Outcome:
    if not claim_training(database, STORE_KIND, device_model, ROUND_LIMIT_S):
        return Outcome(device_model, "another trainer is fitting it now")
    read_up_to = None
    try:
        trim_samples(database, device_model, _SAMPLES_KEPT)
        trim_samples(database, device_model, _SAMPLES_KEPT, shared=True)
        samples = newest_samples(database, device_model, _SAMPLES_KEPT)
        try:
            outcome = _challenge(database, device_model, _dataset(samples))
        except UnavailableError:
            raise
        except Exception as error:
            # These samples still count as read; otherwise the same failure would be repeated without end.
            log.exception("fitting %s failed", device_model)
            outcome = Outcome(device_model, f"fitting failed: {type(error).__name__}: {error}")
        read_up_to = max(samples, default=None)
        return outcome
    finally:
        finish_training(database, STORE_KIND, device_model, read_up_to)


def _challenge(database: Database, device_model: str, data: _Dataset) -> Outcome:
    live = _live_forest(database, device_model)
    # The comparison is fair only on samples that the live forest has not seen either.
    unseen = np.flatnonzero(data.ids > (live.details.get("last_sample_id", 0) if live else 0))
    if len(unseen) < MIN_NEW_SAMPLES:
        return Outcome(device_model, f"it has {len(unseen)} new usable samples, and needs {MIN_NEW_SAMPLES}")
    held_out = np.zeros(len(data.ids), dtype=np.bool_)
    held_out[np.random.default_rng(0).permutation(unseen)[: int(len(unseen) * _HELD_OUT_SHARE)]] = True

    from gpuloom_trainer.fitting import fit_forest  # takes seconds to load

    onnx, candidate = fit_forest(data.inputs, data.log_ratios, held_out)
    rival = f"version {live.version}" if live else "the roofline"
    outcome = Outcome(
        device_model,
        f"not published: no better than {rival} on held-out samples",
        training_samples=int(np.sum(~held_out)),
        held_out_samples=int(np.sum(held_out)),
        candidate_error=_error(candidate, data, held_out),
        live_error=_error(live, data, held_out),
    )
    if outcome.candidate_error >= outcome.live_error:
        return outcome
    details = {
        **candidate.details,
        "last_sample_id": int(data.ids.max()),
        "training_samples": outcome.training_samples,
        "held_out_error": outcome.candidate_error,
    }
    version = publish_model(database, STORE_KIND, device_model, onnx, details)
    return replace(outcome, model_version=version, reason=f"published: beat {rival} on held-out samples")


def _dataset(samples: Mapping[int, Sample]) -> _Dataset:
    """Leaves out samples that no kernel could have given, so that one bad row does not block training."""
    ids, launches, log_ratios = [], [], []
    for sample_id, sample in samples.items():
        try:
            kernel, device = KernelFeatures(**sample.features), DeviceSpec(**sample.device)
            kernel.check()
            device.check()
        except (TypeError, ValueError):
            continue
        if 0 < sample.time_us < math.inf:
            ids.append(sample_id)
            launches.append((kernel, device))
            log_ratios.append(math.log(sample.time_us) - math.log(roofline_us(kernel, device)))
    return _Dataset(np.array(ids, dtype=np.int64), forest_inputs(launches), np.array(log_ratios))


def _live_forest(database: Database, device_model: str) -> Forest | None:
    """The newest version that loads, which is the one that predictors serve."""
    for version in model_versions(database, STORE_KIND, device_model):
        try:
            stored = load_model(database, STORE_KIND, device_model, version)
            return Forest(stored.content, stored.details, version)
        except (CorruptModelError, BadForestError) as error:
            log.warning("ignoring version %d of the forest for %s: %s", version, device_model, error)
    return None


def _error(forest: Forest | None, data: _Dataset, rows: NDArray[np.bool_]) -> float:
    """The typical relative error, in which twice too slow and twice too fast weigh the same."""
    predicted = forest.log_ratios(data.inputs[rows]) if forest else 0.0
    return float(np.expm1(np.abs(data.log_ratios[rows] - predicted).mean()))

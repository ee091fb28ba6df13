"""Fits extra trees with scikit-learn and exports them to ONNX. Slow to import."""

import numpy as np
from numpy.typing import NDArray
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType
from sklearn.ensemble import ExtraTreesRegressor

from gpuloom_perf.forest import INPUT_NAME, INPUT_WIDTH, BadForestError, Forest, forest_details

_TREES = 16
_MAX_LEAVES = 1000
# Pinned, so that a trainer with a newer onnx package still writes what older predictors read.
_OPSETS = {"": 17, "ai.onnx.ml": 3}
_PARITY_LOG_TOLERANCE = 1e-3


def fit_forest(
    inputs: NDArray[np.float32], log_ratios: NDArray[np.float64], held_out: NDArray[np.bool_]
) -> tuple[bytes, Forest]:
    """Fit the rows that are not held out. Raises BadForestError if the export disagrees on any row."""
    trees = ExtraTreesRegressor(n_estimators=_TREES, max_leaf_nodes=_MAX_LEAVES, random_state=0)
    trees.fit(inputs[~held_out], log_ratios[~held_out])
    expected = trees.predict(inputs)
    onnx = _export(trees)
    forest = Forest(onnx, forest_details((log_ratios - expected)[held_out]))
    gap = float(np.abs(forest.log_ratios(inputs) - expected).max())
    if gap > _PARITY_LOG_TOLERANCE:
        raise BadForestError(f"onnxruntime and scikit-learn disagree by up to {np.expm1(gap):.1%}")
    return onnx, forest


def _export(trees: ExtraTreesRegressor) -> bytes:
    signature = [(INPUT_NAME, FloatTensorType([None, INPUT_WIDTH]))]
    return bytes(convert_sklearn(trees, initial_types=signature, target_opset=_OPSETS).SerializeToString())

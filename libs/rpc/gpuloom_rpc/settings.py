"""The GPULOOM_* environment variables of the cluster.

Every `gpuloom run` reads these, so they are parsed here: importing pydantic-settings takes longer
than importing gRPC.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuloom_rpc.addresses import check_address
from gpuloom_rpc.errors import InvalidArgumentError

_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


@dataclass(frozen=True, slots=True)
class Settings:
    cluster: str | None
    """GPULOOM_CLUSTER: the address of a scheduler to join."""
    state: Path
    """GPULOOM_STATE: the folder of a local cluster's files."""
    database: str | None
    """GPULOOM_DATABASE: the store's SQLAlchemy URL."""
    insecure: bool
    """GPULOOM_INSECURE: whether a service may listen beyond loopback without credentials."""


def load_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    """Read the settings. An empty variable counts as unset."""
    cluster = environ.get("GPULOOM_CLUSTER") or None
    if cluster is not None:
        check_address(cluster, "GPULOOM_CLUSTER")
    insecure = environ.get("GPULOOM_INSECURE", "")
    if insecure.lower() not in _FLAGS:
        raise InvalidArgumentError(f"GPULOOM_INSECURE is {insecure!r}; use 1 or 0")
    state_home = Path(environ.get("XDG_STATE_HOME") or "~/.local/state")
    return Settings(
        cluster=cluster,
        state=Path(environ.get("GPULOOM_STATE") or state_home / "gpuloom").expanduser(),
        database=environ.get("GPULOOM_DATABASE") or None,
        insecure=_FLAGS[insecure.lower()],
    )

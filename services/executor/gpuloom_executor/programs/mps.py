"""Keeps the executor out of NVIDIA's Multi-Process Service (MPS), where it would block other users.

MPS serves one user at a time, and the next waits until all of that user's clients are done. A process becomes
a client when it initialises CUDA, which the executor must do to list its GPUs, before it has any context.
"""

import os
from pathlib import Path

from gpuloom_supervisor.environment import MPS_PIPE_VARIABLE, mps_control


def stay_out_of_mps() -> Path:
    """Hide MPS from this process and its workers, before CUDA starts. Return the path of MPS's socket."""
    control = mps_control(os.environ)
    os.environ[MPS_PIPE_VARIABLE] = os.devnull  # CUDA runs without MPS if it cannot connect
    return control

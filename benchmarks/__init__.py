"""Speed and memory, as ratios to peers in one run. Use an otherwise idle machine."""

import importlib.util
import sys
from pathlib import Path

if importlib.util.find_spec("gpuloom") is None:  # a bare checkout, as on a borrowed GPU machine
    sys.path += [str(folder) for folder in (Path(__file__).parents[1] / "libs").iterdir()]

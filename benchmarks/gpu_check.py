"""`gpuloom doctor --gpu`, with only NumPy, CuPy and llvmlite installed."""

import sys

from gpuloom_engine.cuda import selfcheck

sys.exit(selfcheck.main())

"""Evolves GFGD's weights in the simulator."""

from gpuloom_trainer.evolution.search import Outcome, evolve
from gpuloom_trainer.evolution.settings import Settings

__all__ = ["Outcome", "Settings", "evolve"]

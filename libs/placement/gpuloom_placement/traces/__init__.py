"""Readers for nodes, jobs and faults: the public traces, and an operator's own CSV files."""

from gpuloom_placement.traces.faults import read_faults
from gpuloom_placement.traces.jobs import read_jobs
from gpuloom_placement.traces.nodes import read_nodes

__all__ = ["read_faults", "read_jobs", "read_nodes"]

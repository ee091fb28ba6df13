"""Puts jobs and faults on one clock."""

from collections.abc import Sequence
from dataclasses import replace

from gpuloom_placement.simulation.inputs import Fault, TraceJob

#: Later than this, ten years, a time is a date and no offset into a trace.
_DATES_FROM_S = 3.15e8


def from_zero(jobs: Sequence[TraceJob], faults: Sequence[Fault] = ()) -> tuple[list[TraceJob], list[Fault]]:
    """Dates become seconds since the first arrival, or since the first fault if only faults have dates."""
    jobs_s = min((job.arrival_s for job in jobs if job.arrival_s is not None), default=0.0)
    faults_s = min((fault.start_s for fault in faults), default=0.0)
    if jobs_s > _DATES_FROM_S:
        jobs = [j if j.arrival_s is None else replace(j, arrival_s=j.arrival_s - jobs_s) for j in jobs]
    if faults_s > _DATES_FROM_S:
        zero_s = jobs_s if jobs_s > _DATES_FROM_S else faults_s
        faults = [
            Fault(f.node, max(0.0, f.start_s - zero_s), f.end_s - zero_s) for f in faults if f.end_s >= zero_s
        ]
    return list(jobs), list(faults)

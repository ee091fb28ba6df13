"""Work on very many jobs is done in steps, so that renewals get the lock in between."""

from collections.abc import Iterable

from gpuloom_scheduler.ledger.jobs import Job

#: One step changes this many plain jobs, or fewer that weigh more.
JOBS_PER_STEP = 500
#: Locks are not fair, so long work pauses for this long between its steps to let a waiting thread in.
PAUSE_S = 0.001
#: A plain job costs about as much to change as this many replicas, kernels or other listed items.
_ITEMS_PER_JOB = 8


def weight(job: Job) -> int:
    """Return the cost of changing a job, as a number of plain jobs."""
    request = job.request
    lists = (
        request.kernels,
        request.after,
        request.allowed_nodes,
        request.allowed_models,
        request.allowed_gpus,
    )
    items = request.replicas + sum(map(len, lists)) + (len(request.forecast.costs) if request.forecast else 0)
    return 1 + items // _ITEMS_PER_JOB


def jobs_per_step(job: Job) -> int:
    """Return how many jobs like this one a step takes."""
    return max(JOBS_PER_STEP // weight(job), 1)


def first_step(jobs: Iterable[Job]) -> list[Job]:
    """Take jobs until they fill a step. No further item is taken from an iterator."""
    taken, total = [], 0
    for job in jobs:
        taken.append(job)
        if (total := total + weight(job)) >= JOBS_PER_STEP:
            break
    return taken


def fit_in_a_step(jobs: Iterable[Job]) -> bool:
    """Return True if the jobs leave room in one step."""
    return sum(map(weight, first_step(jobs))) < JOBS_PER_STEP

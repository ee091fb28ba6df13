"""Says why a queued job waits, where it stands in line, and when it should start."""

from gpuloom_formats.phrases import listed
from gpuloom_placement.core.cluster import WHOLE
from gpuloom_placement.core.fit import could_ever_fit
from gpuloom_scheduler.ledger.jobs import WAITING, Job, JobState
from gpuloom_scheduler.ledger.ledger import Ledger
from gpuloom_scheduler.queue.dispatcher import Dispatcher
from gpuloom_scheduler.queue.teams import UNLISTED


def why_waiting(job: Job, ledger: Ledger, dispatcher: Dispatcher, *, thorough: bool = False) -> str:
    """Return the job's reason, which for a queued job is worked out now. `thorough` examines every node."""
    if job.state is not JobState.QUEUED or ledger.open_job(job.id) is None:
        return job.reason
    if job.is_held_back:
        pending = [other for other in job.request.after if ledger.open_job(other)] or list(job.request.after)
        return f"waiting for {listed(pending)} to succeed"
    if not ledger.nodes:
        return "waiting for a node to join"
    job = _next_to_start(job, ledger)
    if (entry := dispatcher.entry_of(job.id)) is None:
        return (
            "waiting to hear from the process that asked for it" if job.id in dispatcher.parked else WAITING
        )
    queue, owner = dispatcher.queue, job.request.owner
    match queue.why(entry):
        case "quota" if entry.team == UNLISTED:
            return f"waiting for quota: the teams file no longer has a row for team {job.request.team!r}"
        case "quota" if entry.gpu_milli > (whole := queue.rules.quotas[entry.team]):
            return (
                f"waiting for quota: it asks for {entry.gpu_milli / WHOLE:g} GPUs, "
                f"and the whole quota of team {entry.team!r} is now {whole / WHOLE:g}"
            )
        case "quota":
            used, quota = queue.usage[entry.team] / WHOLE, queue.rules.quotas[entry.team] / WHOLE
            reason = f"waiting for quota: team {entry.team!r} holds {used:g} of its {quota:g} GPUs"
            if (holder := queue.quota_holds.get(entry.team)) and holder is not entry:
                reason += f", and {holder.gpu_milli / WHOLE:g} are kept for {holder.job.id}"
            return reason
        case "user_quota":
            used, most = queue.user_usage[owner] / WHOLE, dispatcher.limits.user_gpus
            return f"waiting for quota: {owner} holds {used:g} of the {most:g} GPUs that a user may"
        case "user_jobs":
            return f"waiting for quota: {owner} runs the {dispatcher.limits.user_jobs} jobs that a user may"
        case "held":
            return (
                f"waiting for jobs to end on nodes that are held for it: {listed(sorted(queue.placer.held))}"
            )
        case "behind":
            reason = "waiting behind an older job that asks for the same"
            return f"{reason}, and {_why_no_room(job, ledger, dispatcher)}" if thorough else reason
        case "room":
            return _why_no_room(job, ledger, dispatcher) if thorough else WAITING


def outlook(job: Job, ledger: Ledger, dispatcher: Dispatcher) -> tuple[int, float | None]:
    """Return a job's place in line and its estimated start. A job that is not in line has place zero."""
    if job.state is JobState.QUEUED and (entry := dispatcher.entry_of(_next_to_start(job, ledger).id)):
        return dispatcher.queue.forecast(entry, ledger.wall())
    return 0, None


def _next_to_start(job: Job, ledger: Ledger) -> Job:
    """Return the job itself, or for an array its first queued task."""
    if not job.is_array:
        return job
    return next((task for task in ledger.open_tasks(job.id) if task.is_in_line), job)


def _why_no_room(job: Job, ledger: Ledger, dispatcher: Dispatcher) -> str:
    if why := dispatcher.demands.why_never(job):
        return f"waiting for another node to join: {why}"
    demand, held = dispatcher.demands.of(job), dispatcher.held_nodes
    able = [state for state in ledger.nodes.values() if could_ever_fit([state.node], demand)]
    with_gpus = able if demand.gpu_count else []
    counts = {
        "down": sum(not state.up for state in able),
        "cordoned": sum(state.cordoned for state in able),
        "held for a job that is ahead in line": sum(state.node.name in held for state in able),
        "with GPU memory in use beyond any share": sum(bool(s.unreserved_use_mib) for s in with_gpus),
        "with a GPU out of service": sum(bool(state.withdrawn) for state in with_gpus),
    }
    details = "".join(f", {count} {what}" for what, count in counts.items() if count)
    return f"{WAITING}; nodes that are large enough: {len(able)}{details}"

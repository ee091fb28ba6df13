"""The cluster's page: every GPU's holders against its real use, and the running and waiting jobs."""

from collections.abc import Iterator
from typing import Any

from gpuloom.v1 import scheduler_pb2 as pb
from gpuloom_cli.cluster_status import node_record
from gpuloom_cli.dashboard.query import Pager, Query
from gpuloom_cli.dashboard.viewer import Viewer
from gpuloom_cli.rendering.status import event_name, process_label
from gpuloom_cli.rendering.text import span
from gpuloom_rpc.records import from_message

_NODES_SHOWN, _JOBS_SHOWN, _NOTES_SHOWN = 12, 8, 4
_FILTERS = {
    "": ("All", pb.NODE_FILTER_UNSPECIFIED),
    "free": ("Free", pb.NODE_FILTER_FREE),
    "idle": ("Idle", pb.NODE_FILTER_IDLE),
    "stranded": ("Stranded", pb.NODE_FILTER_STRANDED),
    "out": ("Out of service", pb.NODE_FILTER_OUT_OF_SERVICE),
}
_SUMMED = [field.name for field in pb.ModelTotals.DESCRIPTOR.fields if field.name != "model"]


def cluster_page(viewer: Viewer, query: Query) -> dict[str, Any]:
    only, page = query.choice("only", _FILTERS), query.page()
    request = pb.SurveyNodesRequest(
        text=query.text("q"), only=_FILTERS[only][1], offset=(page - 1) * _NODES_SHOWN, limit=_NODES_SHOWN
    )
    survey = viewer.ask(viewer.stub.SurveyNodes, request)
    running, running_total = viewer.search(stage=pb.JOB_STAGE_RUNNING, descending=True, limit=_JOBS_SHOWN)
    waiting, waiting_total = viewer.search(
        stage=pb.JOB_STAGE_QUEUED, order=pb.JOB_ORDER_STATE, limit=_JOBS_SHOWN
    )
    return {
        "cluster": viewer.cluster(),
        "survey": survey,
        "total": {name: sum(getattr(each, name) for each in survey.models) for name in _SUMMED},
        "nodes": list(map(_node, survey.nodes)),
        "filters": [(value, label) for value, (label, _) in _FILTERS.items()],
        "only": only,
        "pager": Pager(page, _NODES_SHOWN, survey.total),
        "running": running,
        "running_total": running_total,
        "waiting": waiting,
        "waiting_total": waiting_total,
    }


def _node(surveyed: pb.SurveyedNode) -> dict[str, Any]:
    node = node_record(surveyed.status)
    for gpu, split in zip(node["gpus"], surveyed.splits, strict=True):
        gpu |= from_message(split, dict)
        # One job may hold mostly compute and another mostly memory, so that their shares add up to more.
        shares = sum(each["share"] for each in gpu["holders"])
        for each in gpu["holders"]:
            each["width"] = each["share"] * gpu["held"] / shares if shares else 0.0
        notes = list(_notes(gpu))
        more = len(notes) - _NOTES_SHOWN
        gpu["notes"] = notes[:_NOTES_SHOWN] + [("off", f"and {more:,} more")] * (more > 0)
    return node | {"models": list(dict.fromkeys(gpu["model"] for gpu in node["gpus"]))}


def _notes(gpu: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the tone and the words of each thing about a GPU that someone should see, worst first."""
    events = ", ".join(dict.fromkeys(map(event_name, reversed(gpu["events"]))))
    if gpu["excluded"]:
        yield "bad", "Faulty, and takes no new work" + (events and f": {events}")
    elif events:
        yield "warn", f"Has reported {events}"
    for each in gpu["holders"]:
        whose = f"{each['owner']}'s job" if each["owner"] else each["job_id"]
        if each["idle_s"]:
            yield "idle", f"Idle for {span(each['idle_s'])}: {whose}"
        if each["excess_memory_mib"]:
            yield "warn", f"Over its share by {each['excess_memory_mib']:,} MiB: {whose}"
    if gpu["stranded"] >= 0.005:
        yield "stranded", f"{gpu['stranded']:.0%} stranded: {gpu['stranded_reason']}"
    for each in gpu["unleased_processes"]:
        size = "" if each["memory_mib"] is None else f", {each['memory_mib']:,} MiB"
        yield "warn", f"No lease: {process_label(each)}" + (each["user"] and f" of {each['user']}") + size

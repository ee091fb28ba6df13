"""Reads a list of nodes from a table, from sinfo's output or from kubectl's JSON."""

from pathlib import Path

from gpuloom_formats.files import read_text, within_memory
from gpuloom_formats.reader import parse_table
from gpuloom_formats.table import Field, Table, is_blank
from gpuloom_placement.core.cluster import Node
from gpuloom_placement.core.hot_path.records import MAX_BITS
from gpuloom_placement.traces import fields, kubectl
from gpuloom_placement.traces.gpu_models import UNNAMED_MODEL, declared_gpus
from gpuloom_placement.traces.inventory import MAX_NAME_CHARS, MAX_NODES, NAME_TOO_LONG, Inventory
from gpuloom_placement.traces.slurm import sinfo

_FIELDS = {
    "name": Field(
        ("name", "sn", "node", "node_name", "hostname", "host", "machine", "node_id", "id"), is_text=True
    ),
    "gpu": Field(fields.GPU_HEADINGS, required=True),
    "model": Field(("model", "gpu_model", "gpu_type", "gpu_name"), is_text=True),
    "gpu_memory": fields.GPU_MEMORY,
    "cpu": fields.CPU,
    "memory": fields.MEMORY,
    "count": Field(("count", "node_count")),
}


def read_nodes(path: str | Path) -> list[Node]:
    """Read the nodes. A row with a `count` gives NAME-0 onwards. Raise TableError for a bad file."""
    return list(read_inventory(path).nodes)


def read_inventory(path: str | Path) -> Inventory:
    """Do as `read_nodes` does, and keep what else `read_jobs` needs to know of the cluster."""
    with within_memory(path):
        text = read_text(path := Path(path))
        if output := sinfo.find(text, path):
            return sinfo.inventory_of(output)
        if kubectl.is_dump(text, path):
            return Inventory(kubectl.nodes_of(text, path))
        return Inventory(_from_rows(parse_table(text, path, _FIELDS)))


def _from_rows(table: Table) -> list[Node]:
    fields.check_columns(table)
    rows = zip(
        table.texts("name"),
        table.numbers("gpu", high=MAX_BITS, whole=True),
        table.texts("model"),
        fields.mib(table, "gpu_memory"),
        fields.cpu_milli(table),
        fields.mib(table, "memory"),
        table.numbers("count", low=1, high=MAX_NODES, whole=True),
        strict=True,
    )
    nodes: list[Node] = []
    lines: dict[str, int] = {}
    for row, (name, gpu_count, model, gpu_memory_mib, cpu_milli, memory_mib, count) in enumerate(rows):
        if "name" in table and not name:
            raise table.error(row, "name", "every node needs a name")
        if len(name) > MAX_NAME_CHARS:
            raise table.error(row, "name", NAME_TOO_LONG)
        for amount in ("cpu", "memory"):
            if amount in table and is_blank(table.texts(amount)[row]):
                raise table.error(row, amount, "every node needs an amount")
        model = UNNAMED_MODEL if is_blank(model) else " ".join(model.split())
        gpus = declared_gpus(model, int(gpu_count or 0), gpu_memory_mib)
        if len(nodes) + (count or 1) > MAX_NODES:
            raise table.error(row, "count", f"a cluster may have {MAX_NODES:,} nodes")
        stem = name or f"node-{row}"
        for name in [stem] if count in (None, 1) else [f"{stem}-{copy}" for copy in range(int(count or 1))]:
            if name in lines:
                raise table.error(row, "name", f"line {lines[name]} already has a node named {name}")
            lines[name] = table.lines[row]
            nodes.append(Node(name, cpu_milli, memory_mib, gpus))
    return nodes

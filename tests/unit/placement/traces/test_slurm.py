import pytest

from gpuloom_formats.files import TableError
from gpuloom_placement.core.cluster import Demand
from gpuloom_placement.traces import read_inventory, read_jobs, read_nodes
from gpuloom_placement.traces.slurm import hostlist, notation

ONE_GPU = "billing=8,cpu=8,gres/gpu=1,mem=32G,node=1"
NINE, TEN, NOON = (f"2026-03-02T{hour:02}:00:00" for hour in (9, 10, 12))
SACCT = (
    "JobID|JobName|User|Account|Submit|Start|End|Elapsed|Timelimit|AllocTRES|State",
    f"1|train|ann|vision|{NINE}|{TEN}|{NOON}|02:00:00|04:00:00|{ONE_GPU}|COMPLETED",
    f"1.batch|batch||vision|{TEN}|{TEN}|{NOON}|02:00:00||{ONE_GPU}|COMPLETED",
    f"2_7|wide|bo|text|{TEN}|{TEN}|{NOON}|1-12:00:00|UNLIMITED|"
    "cpu=64,gres/gpu:a100=8,gres/gpu=8,mem=512G,node=2|CANCELLED by 1002",
    f"2_[8-99%4]|wide|bo|text|{TEN}|Unknown|Unknown|00:00:00|Partition_Limit||PENDING",
    f"3|gone|bo|text|{TEN}|None|{NOON}|00:00:00|01:00:00||CANCELLED by 7",
    f"4|gone|bo|text|{TEN}|{NOON}|{NOON}|00:00:00|01:00:00||CANCELLED by 7",
    f"5|etl|bo|text|{TEN}|{TEN}|{NOON}|02:00:00|03:00:00|cpu=1,mem=1G,node=1|COMPLETED",
)


@pytest.fixture
def file(tmp_path):
    def write(*lines):
        (path := tmp_path / "slurm.txt").write_text("\n".join(lines) + "\n")
        return path

    return write


@pytest.fixture
def job_on(file):
    def read(gres, headings, values):
        inventory = read_inventory(file("NODELIST|CPUS|MEMORY|GRES", f"n[1-4]|64|257000|{gres}"))
        [job] = read_jobs(file(f"JobID|{headings}", f"1|{values}"), inventory=inventory)
        return job

    return read


def test_jobs_that_held_a_gpu_are_read_and_the_other_rows_are_counted(file, caplog):
    one, two = read_jobs(file(*SACCT), needs_times=True)
    assert (one.name, one.team, one.user, one.duration_s, one.time_limit_s) == (
        "1",
        "vision",
        "ann",
        7200,
        14400,
    )
    assert (one.demand, one.replicas) == (Demand(1, 1000, 0, 8000, 32768), 1)
    assert (two.name, two.arrival_s - one.arrival_s, two.duration_s, two.time_limit_s) == (
        "2_7",
        3600,
        129600,
        None,
    )
    each = Demand(4, 1000, 0, 32000, 262144, allowed_models=frozenset({"a100"}), one_per_node=True)
    assert (two.demand, two.replicas) == (each, 2)
    assert "skipped 5 rows: 1 job step, 3 jobs that never started, 1 job without a GPU" in caplog.text
    assert "waited 0.50 hours on average" in caplog.text


def padded(lines):
    rows = [line.split("|") for line in lines]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return [" ".join(map(str.rjust, row, widths)) + " " for row in rows]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda lines: [line + "|" for line in lines],
        lambda lines: ["|".join(reversed(line.split("|"))) for line in lines],
        lambda lines: [line.replace("|", "^|^") for line in lines],
        lambda lines: [line.replace("|", ",") for line in lines],
        lambda lines: [line.replace("|", "\t") for line in lines],
        lambda lines: [",".join(f'"{cell}"' for cell in line.split("|")) for line in lines],
        lambda lines: [line.replace("JobID", "Job ID Raw") for line in lines],
        lambda lines: ["$ sacct -P -o JobID,AllocTRES", *lines, "sacct: warning: slow", *lines],
        lambda lines: [line.replace("train", "a|b||c") for line in lines],
        lambda lines: [line.replace("train", "a|b") + "|" for line in lines],
        lambda lines: [line.replace("train", '"open') for line in lines],
        lambda lines: [line.replace("train", "two\nlines") for line in lines],
        lambda lines: [
            f"{lines[0]}|Constraints",
            *(f"{line}|a|b".replace("train", "c|d") for line in lines[1:]),
        ],
        lambda lines: [f"{lines[0]}|SubmitLine", *(f"{line}|sbatch --wrap 'a\nb | c'" for line in lines[1:])],
        padded,
    ],
)
def test_the_layout_of_sacct_does_not_matter(file, rewrite):
    assert read_jobs(file(*rewrite(SACCT))) == read_jobs(file(*SACCT))


@pytest.mark.parametrize(
    ("headings", "values", "each"),
    [
        ("ReqTRES", "cpu=8,gres/gpu=4,mem=1.50G,node=2", (2, 2, 1000, 4000, 768)),
        ("AllocTRES|NNodes", "cpu=4,gres/gpu:a100=2,gres/gpumem=0,mem=256|2", (2, 1, 1000, 2000, 128)),
        ("AllocGRES|NNodes|NCPUS|ReqMem", "gpu:8|2|16|16000Mn", (2, 4, 1000, 8000, 16000)),
        ("AllocGRES|NodeList|AllocCPUS|ReqMem", "7696487:2|n[1,3]|4|2Gc", (2, 1, 1000, 2000, 4096)),
        ("ReqGRES|NNodes|ReqMem", "gpu:a100:4|2|64G", (2, 4, 1000, 0, 32768)),
        ("ReqGRES|NNodes|ReqMem", "PER_JOB:gpu:4|2|0?", (2, 2, 1000, 0, 0)),
        ("AllocTRES|AllocGRES", "cpu=2,mem=1G,node=1|gpu", (1, 1, 1000, 2000, 1024)),
        ("AllocTRES", "cpu=10,gres/gpu=7,mem=100M,node=3", (3, 3, 1000, 3333, 33)),
        ("AllocTRES", "gres/gpu=1,mem=250.98G", (1, 1, 1000, 0, 256998)),
        ("AllocTRES", "gres/gpu:a100_3g.20gb=1,gres/gpu=1", (1, 1, 428, 0, 0)),
        ("AllocTRES", "gres/gpu:2g.12gb=1,gres/gpu=1", (1, 1, 500, 0, 0)),
        ("AllocTRES", "gres/shard:a100=2,gres/shard=2", (1, 1, 333, 0, 0)),
        ("AllocTRES", "gres/mps=25", (1, 1, 250, 0, 0)),
    ],
)
def test_totals_are_divided_among_the_nodes(job_on, headings, values, each):
    job = job_on("gpu:a100:4,shard:a100:24", headings, values)
    demand = job.demand
    assert (job.replicas, demand.gpu_count, demand.gpu_milli, demand.cpu_milli, demand.memory_mib) == each
    assert demand.one_per_node == (job.replicas > 1)


@pytest.mark.parametrize(
    ("requested", "allowed"),
    [
        ("", {"NVIDIA_A100-80GB"}),
        ("gres/gpu=1", set()),
        ("gres/gpu:a10=1,gres/gpu=1", {"A10"}),
        ("gres/gpu:h100=1", set()),
    ],
)
def test_a_job_is_tied_to_the_type_that_it_asked_for(job_on, requested, allowed):
    job = job_on(
        "gpu:NVIDIA_A100-80GB:2,gpu:A10:2", "AllocTRES|ReqTRES", f"gres/gpu:a100=1,gres/gpu=1|{requested}"
    )
    assert job.demand.allowed_models == allowed


def test_each_approximation_is_noted(job_on, caplog):
    job_on("gpu:4", "AllocTRES", "gres/gpu:h100=3,gres/gpu=3,node=2")
    assert job_on("gpu:4", "AllocTRES", "gres/shard=3").demand.gpu_milli == 1000
    assert all(words in caplog.text for words in ("do not divide evenly", "GPU type h100", "had shards"))


def test_amounts_that_the_nodes_do_not_list_are_left_out(file, caplog):
    inventory = read_inventory(file("NODELIST GRES", "n1 gpu:2"))
    [job] = read_jobs(file("JobID|AllocTRES", f"1|{ONE_GPU}"), inventory=inventory)
    assert job.demand == Demand(1, 1000) and "no CPUS or MEMORY column" in caplog.text


def test_raw_lengths_are_seconds_and_minutes(job_on):
    job = job_on("gpu:1", "AllocTRES|ElapsedRaw|TimelimitRaw", f"{ONE_GPU}|90|30")
    assert (job.duration_s, job.time_limit_s) == (90, 1800)


@pytest.mark.parametrize(
    ("text", "seconds"), [("05:30", 330), ("1:02:03", 3723), ("2-00:00:01", 172801), ("1-01:30", 91800)]
)
def test_lengths_of_time(text, seconds):
    assert notation.seconds(text) == seconds


def test_requeued_running_and_heterogeneous_jobs(file, caplog):
    jobs = read_jobs(
        file(
            "JobID|Submit|Eligible|Start|End|AllocTRES|State",
            f"1|{NINE}|{NINE}|{NINE}|{TEN}|{ONE_GPU}|REQUEUED",
            f"1|{TEN}|Unknown|{TEN}|Unknown|{ONE_GPU}|RUNNING",
            f"2+0|{NINE}|{TEN}|{TEN}|{NOON}|{ONE_GPU}|COMPLETED",
            f"2+0.0|{TEN}|{TEN}|{TEN}|{NOON}|{ONE_GPU}|COMPLETED",
        )
    )
    times = [(job.name, job.arrival_s - jobs[0].arrival_s, job.duration_s) for job in jobs]
    assert times == [("1", 0, 3600), ("1#2", 3600, 7200), ("2+0", 3600, 7200)]
    assert all(
        f"1 job {words}" in caplog.text for words in ("had not ended", "had run before", "came from a het")
    )


def test_of_overlapping_exports_the_finished_record_counts(file):
    rows = (f"1|{NINE}|{elapsed}|{ONE_GPU}" for elapsed in ("10:00", "50:00", "20:00"))
    assert [job.duration_s for job in read_jobs(file("JobID|Start|Elapsed|AllocTRES", *rows))] == [3000]


def test_without_ids_a_step_is_known_by_its_missing_user(file):
    [job] = read_jobs(file("User|AllocTRES", f"ann|{ONE_GPU}", f"|{ONE_GPU}"))
    assert (job.name, job.user) == ("line-2", "ann")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["JobID|JobName|Partition|Account|AllocCPUS|State", "1|a|gpu|b|1|COMPLETED"], "no AllocTRES column"),
        (["JobID|AllocTRES", f"1|{ONE_GPU}"], "no Elapsed column"),
        (["AllocTRES|Elapsed", f"{ONE_GPU}|10:00"], "no JobID column"),
        (SACCT[1:], "without its header"),
        (['{"jobs": []}'], "Slurm's JSON"),
        (SACCT[:1], "it has no rows"),
        ([SACCT[0], SACCT[-1]], "AccountingStorageTRES"),
        ([SACCT[0], SACCT[1][:40], SACCT[3]], "line 2: 6 values under 11 headings"),
        ([SACCT[0], SACCT[1] + "|x"], "line 2: 12 values under 11 headings"),
        ([SACCT[0], SACCT[1].replace(NINE, "Ystday 09:00")], "unset SLURM_TIME_FORMAT"),
        ([SACCT[0], SACCT[1].replace("gpu=1", "gpu=x")], "line 2: AllocTRES is billing"),
        ([SACCT[0], SACCT[1].replace("node=1", "node=9999999")], "too large"),
        (padded(["JobID|Elapsed|AllocTRES", f"12345678_+|10:00|{ONE_GPU}"]), "JobID is cut short"),
        (padded(["JobID|Elapsed|AllocTRES", "1|10:00|billing=8+"]), "cut short"),
    ],
)
def test_output_that_cannot_be_used_names_the_command_to_run(file, lines, cause):
    with pytest.raises(TableError, match=f"{cause}.*`sacct -a -X -D -P .*AllocTRES,State`"):
        read_jobs(file(*lines), needs_times=True)


def test_an_operators_table_with_slurms_headings_is_still_an_operators(file):
    [job] = read_jobs(file("JobID,User,GPUs,Elapsed,Timelimit", "1.5,ann,0.5,60,UNLIMITED"))
    assert (job.name, job.user, job.demand.gpu_milli, job.time_limit_s) == ("1.5", "ann", 500, None)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("gpu[08-10,012],big", "gpu08 gpu09 gpu10 gpu012 big"),
        ("r[1-2]n[9-10]-ib", "r1n9-ib r1n10-ib r2n9-ib r2n10-ib"),
    ],
)
def test_hostlists(text, names):
    assert hostlist.expand(text) == names.split()


@pytest.mark.parametrize(
    "lines",
    [
        ["NODELIST|CPUS|MEMORY|GRES", "g[1-2]|64|515000+|gpu:a100:4(S:0,1),nvme:1T", "login|8|100|(null)"],
        [
            "CLUSTER: c",
            "PARTITION NODELIST CPUS MEMORY GRES",
            "gpu* g1,g2 64+ 515000 gpu:a100:4",
            "b g2 64 9+ gpu:a100:4",
        ],
        ["HOSTNAMES,GRES,MEMORY,S:C:T", *(f"g{n},gpu:a100:4,nvme:1,515000,2:16:2" for n in (1, 2, 2))],
        ["NODELIST CPUS(A/I/O/T) MEMORY GRES REASON", "g[1-2] 0/64/64/128 515000 gpu:a100:4 bad fan"],
        [
            "GRES           NODELIST  CPUS  MEMORY",
            "gpu:a100:4(S:0-g[1-2]    64    515000",
            "(null)                   0     0",
        ],
        [
            "GRES_USED |GRES |CPUS |MEMORY |NODELIST |CPUS ",
            "gpu:a100:1(IDX:0) |gpu:a100:4 |64 |515000 |g[1-2] |64 ",
        ],
    ],
)
def test_the_layout_of_sinfo_does_not_matter(file, lines):
    nodes = [
        (n.name, n.cpu_milli, n.memory_mib, [gpu.spec.model for gpu in n.gpus])
        for n in read_nodes(file(*lines))
    ]
    assert nodes == [(name, 64000, 515000, ["a100"] * 4) for name in ("g1", "g2")]


@pytest.mark.parametrize(
    ("gres", "models"),
    [
        ("gpu:2", "GPU GPU"),
        ("gpu:3090:1(S:0),gpu:t4:2(S:1),mps:300", "3090 t4 t4"),
        ("gpu:a100:1,gpu:1g.5gb:7", "a100 a100"),
        ("gpu:h100_3g.40gb:6,gpu:h100_1g.10gb:3", "h100 h100 h100"),
    ],
)
def test_several_gres_and_mig_instances(file, gres, models):
    [node] = read_nodes(file("NODELIST|GRES", f"n|{gres}"))
    assert [(gpu.index, gpu.spec.model) for gpu in node.gpus] == list(enumerate(models.split()))


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (
            ["PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST", "gpu* up infinite 2 idle g[1-2]"],
            "no GRES column",
        ),
        (["PARTITION GRES", "gpu gpu:4"], "no NODELIST column"),
        (["g1|64|515000|gpu:4"], "without its header"),
        (["NODELIST|GRES", "login|(null)"], "no node with a gpu"),
        (["NODELIST|GRES", "g[1-2,|gpu:4"], "cut short"),
        (["NODELIST  GRES", "g1,g2,g345gpu:4"], "NODELIST is cut short"),
        (["NODELIST|GRES", "g1|gpu:nvidia_a100-sxm4"], "cut short"),
        (["NODELIST|GRES", "g1 old|gpu:4"], "put commas"),
        (["NODELIST|GRES", "g[2-1]|gpu:4"], "write each range"),
        (["NODELIST|GRES", "g[1-9999]n[1-9999]|gpu:4"], "1,000,000 nodes"),
        (["NODELIST|GRES", "g1|gpu:4G"], "62 GPUs"),
        (["NODELIST|GRES", "g1|gpu:4", "g1|gpu:2"], "other GPUs"),
    ],
)
def test_nodes_that_cannot_be_used_name_the_command_to_run(file, lines, cause):
    with pytest.raises(TableError, match=f"{cause}.*`sinfo -a -N -o "):
        read_nodes(file(*lines))


@pytest.mark.parametrize(
    "lines",
    [
        ("NODELIST|GRES", "n" * 5000 + "[1-900000]|gpu:4"),
        ("NODELIST|GRES", "n" + "[000000000000000001]" * 20 + "[1-900000]|gpu:4"),
        ("name,gpu,count", "n" * 5000 + ",4,900000"),
    ],
)
def test_a_long_name_is_refused_before_it_is_copied_for_each_node(file, lines):
    with pytest.raises(TableError, match="name may have 256 characters"):
        read_nodes(file(*lines))

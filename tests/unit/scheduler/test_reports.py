import pytest

from gpuloom_perf.devices.readings import GpuProcess, GpuReading, GpuReport
from gpuloom_rpc.errors import InvalidArgumentError
from gpuloom_scheduler.ledger.arrays import ArraySpec
from gpuloom_scheduler.ledger.requests import JobRequest
from gpuloom_scheduler.queue.limits import Limits
from gpuloom_scheduler.reports.survey import split
from gpuloom_scheduler.usage.timelines import MOST_STEPS
from gpuloom_store.job_search import JobQuery
from tests.unit.scheduler.clusters import Lab, durable


def beat(lab, seconds, *readings, step_s=2):
    for _ in range(seconds // step_s):
        lab.clock.now += step_s
        lab.cluster.heartbeat("a", [], [GpuReport(at, each) for at, each in enumerate(readings)])


def test_a_search_filters_sorts_counts_and_pages(database_url):
    lab = Lab(gpus=1, journal=durable(database_url))
    good, bad = lab.submit(name="Train 100%", team="Vision"), lab.submit(name="b_c")
    lab.end(good)
    lab.clock.now += 5
    lab.end(bad, 1)
    runs = lab.submit(name="bxc", gpu=1)
    sweep = lab.submit(name="sweep", gpu=1, array=ArraySpec(((0, 2, 1),)))
    other = lab.cluster.submit(JobRequest(owner="bob", name="a")).id

    def found(only=None, **fields):
        views, total = lab.cluster.search.find(JobQuery(**fields), only)
        assert total == len(views) or "limit" in fields
        return [view.job.id for view in views]

    assert found() == [good, bad, runs, sweep, other]
    assert found("bob") == found(owner="bob") == [other]
    assert not found("bob", owner="ada") and not found("bob", array_id=sweep) and not found("", text=good)
    assert found(text="train ADA") == found(text="%") == found(team="vision") == [good]
    assert found(text="b_c") == found(stage="failed") == [bad]
    assert not found(text="';--") and not found(text="\\")
    assert (found(stage="running"), found(stage="queued")) == ([runs, other], [sweep])
    assert found(array_id=sweep) == [f"{sweep}_{index}" for index in range(3)]
    assert found(text=f"{sweep}_1") == [f"{sweep}_1"]
    assert found(order="name", descending=True, limit=2) == [good, sweep]
    assert found(order="duration", descending=True, limit=1) == found(order="state", limit=1) == [bad]
    assert found(offset=3, limit=1) == [sweep]
    assert [lab.cluster.search.find(JobQuery(offset=at, limit=2))[1] for at in (0, 4, 9)] == [5, 5, 5]
    assert lab.cluster.search.find(JobQuery(stage="queued"))[0][0].place_in_line == 1
    with pytest.raises(InvalidArgumentError, match="printable"):
        found(text="\0")


def test_a_search_on_sqlite_ignores_the_case_of_every_letter(tmp_path):
    lab = Lab(journal=durable(f"sqlite:///{tmp_path}/db"))
    names = "Été-ÜBER", "ete", "ΟΔΟΣ", "Обучение", "é[a]*?^%", "模型"
    for name in names:
        lab.submit(name=name, team="Équipe" * (name == "ete"))

    def found(**fields):
        return [names.index(view.job.request.name) for view in lab.cluster.search.find(JobQuery(**fields))[0]]

    words = "éTÉ-über ADA", "οδος", "ОБУЧ", "É[A]*?^%", "型"
    assert [found(text=word) for word in words] == [[0], [2], [3], [4], [5]]
    assert not any(found(text=word) for word in ("é*", "é?", "é%", "[é]", "é]"))
    assert found(team="éQUIPE") == [1] and not found(team="équip")


def test_queued_jobs_that_are_sorted_by_state_are_in_order_of_the_line(database_url):
    lab = Lab(gpus=1, journal=durable(database_url))
    running = lab.submit(gpu=1, priority=9, array=ArraySpec(((0, 2, 1),)))
    held_back, old = lab.submit(gpu=1, after=(running,)), lab.submit(gpu=1)
    sweep = lab.submit(gpu=1, priority=1, array=ArraySpec(((0, 2, 1),)))
    urgent = lab.cluster.submit(JobRequest(owner="bob", gpu=1, priority=2)).id

    def line(only=None, **fields):
        views, total = lab.cluster.search.find(JobQuery(stage="queued", order="state", **fields), only)
        return [(view.job.id, view.place_in_line) for view in views], total

    assert line() == ([(urgent, 3), (sweep, 4), (old, 7), (held_back, 0)], 4)
    assert line(limit=1) == ([(urgent, 3)], 4)
    assert line("ada", offset=1, limit=1) == ([(old, 7)], 3)
    lab.cluster.cancel(urgent)
    assert line(limit=1) == ([(sweep, 3)], 3)


def test_readings_are_bounded_outlast_the_job_and_go_with_it(database_url):
    lab = Lab(gpus=1, journal=durable(database_url), limits=Limits(retention_s=1000))
    job = lab.submit(gpu=1, retries=1)
    beat(lab, 600, GpuReading(0.25, 1024, power_w=100))
    beat(lab, 600, GpuReading(0.75, 2048))
    points = lab.cluster.timelines.of(job)
    assert MOST_STEPS / 2 <= len(points) <= MOST_STEPS
    ends = [(each.utilization, each.used_memory_mib, each.power_w) for each in (points[0], points[-1])]
    assert ends == [(0.25, 1024, 100), (0.75, 2048, None)]
    lab.end(job, 1)
    lab.clock.now += 60
    lab.cluster.timelines.save()
    beat(lab, 2, GpuReading(1.0))
    lab.end(job)
    lab.cluster.timelines.save_before_stopping()
    lab.restart()
    *first_run, last = lab.cluster.timelines.of(job)
    assert first_run == points and last.follows_gap and last.utilization == 1
    lab.clock.now += 2000
    lab.cluster.forget_ended()
    assert not lab.cluster.timelines.of(job)


def test_days_agree_with_the_usage_of_the_period(database_url):
    lab = Lab(gpus=2, journal=durable(database_url))
    lab.clock.now = 86_400 * 1.5
    ended, _ = lab.submit(gpu=1), lab.submit(gpu=0.5)
    lab.clock.now = 86_400 * 2.5
    lab.end(ended)
    lab.clock.now = 86_400 * 3.25
    [total] = lab.cluster.usage_meter.between(0, 2**40)
    days = lab.cluster.usage_meter.by_day(0, 9)
    assert [(each.day, each.gpu_s / 86_400) for each in days] == [(1, 0.75), (2, 1.0), (3, 0.125)]
    assert sum(each.estimated_energy_j for each in days) == pytest.approx(total.estimated_energy_j)
    assert lab.cluster.usage_meter.by_day(2, 2) == days[1:2]


def test_a_survey_divides_every_gpu_and_names_idle_jobs():
    lab = Lab(nodes="abc", gpus=3)
    idle = lab.submit(gpu=0.95, allowed_nodes=("a",), allowed_gpus=(0,))
    lab.submit(gpu=1, cpu=8, allowed_nodes=("b",))
    lab.cluster.cordon("c")
    lab.cluster.heartbeat("a", [], [GpuReport(1, GpuReading(1.0), processes=(GpuProcess(7, 12_288),))])
    beat(lab, 320, GpuReading(0.0, power_w=30), step_s=10)
    summary, states, total = lab.cluster.survey.page("", "unspecified", 0, 2)
    [sums] = summary.models.values()
    assert (total, len(states), sums.gpus, sums.whole_free_gpus, sums.power_w) == (3, 2, 9, 1, 30)
    parts = sums.held, sums.idle, sums.free, sums.stranded, sums.out_of_service
    assert parts == pytest.approx((1.95, 0.95, 1.5, 2.55, 3), abs=0.001)
    assert [(each.job_id, each.owner) for each in summary.idle_jobs] == [(idle, "ada")]
    reasons = {
        split(state, gpu).stranded_reason.split(" ")[-1] for state in states for gpu in state.node.gpus
    }
    assert reasons == {"", "left", "share", "core"}
    for only, names in {"free": "a", "idle": "a", "stranded": "ab", "out_of_service": "c"}.items():
        assert [each.node.name for each in lab.cluster.survey.page("a10", only, 0, 9)[1]] == list(names)


def test_the_sums_of_a_large_cluster_are_reused_but_its_nodes_are_fresh():
    lab = Lab(nodes=[f"n{at:02}" for at in range(65)], gpus=1)
    cluster, clock = lab.cluster, lab.clock
    cluster.survey.page("", "unspecified", 0, 1)
    cluster.cordon("n64")
    summary, [last], _ = cluster.survey.page("", "unspecified", 64, 9)
    assert last.cordoned and summary.models["A10"].free == 65
    clock.now += 1
    assert cluster.survey.page("", "free", 0, 1)[2] == 64

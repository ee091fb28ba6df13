"""Readings, faults and power, from a fake library under the real pynvml."""

from contextlib import closing

import pytest

from gpuloom_executor.monitoring import meter
from gpuloom_executor.monitoring.meter import Meter, Span
from gpuloom_executor.monitoring.monitor import Monitor
from gpuloom_executor.monitoring.nvml import Nvml
from gpuloom_perf.devices.readings import MAX_EVENTS, GpuEvent, GpuReading
from tests.support import nvml
from tests.support.nvml import FakeCard


@pytest.fixture
def fake(monkeypatch):
    card = FakeCard("GPU-a")
    nvml.install(monkeypatch, card)
    return card


def news(monitor):
    monitor.poll()
    report = monitor.report()
    monitor.acknowledge(report)
    return [(event.kind, event.xid, event.count) for event in report.events]


@pytest.mark.parametrize("lacks", [(), ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetMemoryInfo_v2")])
def test_a_card_is_found_by_uuid_and_read_in_our_units(monkeypatch, lacks):
    library = nvml.install(
        monkeypatch, FakeCard("GPU-b", celsius=1), FakeCard("GPU-a", processes=1), lacks=lacks
    )
    with closing(Nvml()) as opened:
        card = opened.card("GPU-a")
        card.watch_xids()
        assert card.read() == GpuReading(0.4, 512, 61, 123.0, 1, 0, 0)
        assert card.power_limit_w() == 300
        assert opened.card("GPU-c") is None
    assert (library.users, library.sets) == (0, [None])


def test_the_old_pynvml_package_gives_the_same_readings(fake, monkeypatch):
    nvml.downgrade(monkeypatch)
    assert Monitor(0, Nvml().card("GPU-a")).report().reading == GpuReading(0.4, 512, 61, 123.0, 0, 0, 0)


def test_not_supported_is_an_ordinary_answer(monkeypatch):
    names = ["used_bytes", "percent_busy", "celsius", "milliwatts", "processes", "ecc_errors", "event_types"]
    nvml.install(monkeypatch, FakeCard("GPU-a", **dict.fromkeys(names)))
    monitor = Monitor(0, Nvml().card("GPU-a"))
    assert news(monitor) == []
    assert monitor.report().reading == GpuReading()


def test_without_the_library_there_are_no_cards(monkeypatch):
    nvml.uninstall(monkeypatch)
    with closing(Nvml()) as opened:
        assert "Not Found" in opened.failure
        assert (opened.card("GPU-a"), opened.boards(), opened.cuda_version()) == (None, [], None)


def test_faults_are_told_apart_and_reported_once(fake):
    fake.ecc_errors = [5, 0]
    monitor = Monitor(0, Nvml().card("GPU-a"))
    assert news(monitor) == []
    for xid in (31, 31, 79):
        fake.xid(xid)
    fake.ecc_errors = [8, 1]
    assert news(monitor) == [
        ("application_xid", 31, 2),
        ("hardware_xid", 79, 1),
        ("corrected_ecc", 0, 3),
        ("uncorrected_ecc", 0, 1),
    ]
    fake.ecc_errors, fake.lost = [0, 0], True
    assert news(monitor) == [("lost", 0, 1)]
    assert news(monitor) == []
    fake.lost = False
    assert news(monitor) == []


def test_a_storm_of_one_kind_does_not_push_out_an_unsent_hardware_fault():
    monitor = Monitor(0, None)
    monitor.add(fault := GpuEvent("hardware_xid", 1.0, 48))
    for second in range(2 * MAX_EVENTS):
        monitor.add(GpuEvent("application_xid", 2.0 + second, 13))
    events = monitor.report().events
    assert (len(events), events[0]) == (MAX_EVENTS, fault)


def test_a_mig_instance_has_its_own_memory_and_xids_and_its_board_s_temperature(monkeypatch):
    board = FakeCard("GPU-board", celsius=70, percent_busy=None)
    instance = FakeCard(
        "MIG-a", board=board, instance_id=3, celsius=None, percent_busy=None, used_bytes=1 << 30
    )
    nvml.install(monkeypatch, board, instance)
    card = Nvml().card("GPU-a")
    monitor = Monitor(0, card)
    board.xid(13, instance_id=2)
    board.xid(31, instance_id=3)
    board.xid(79)
    assert news(monitor) == [("application_xid", 31, 1), ("hardware_xid", 79, 1)]
    reading = monitor.report().reading
    assert (card.uuid, reading.used_memory_mib, reading.temperature_c) == ("MIG-a", 1024, 70)
    assert reading.utilization is None
    assert Bench(board, card).run(3.0) == (False, None)


class Bench:
    """A card that draws 250 W while a kernel runs and 50 W otherwise, on a clock that the test moves."""

    def __init__(self, fake, card=None):
        self.fake, self.watts = fake, []
        self.meter = Meter(card or Nvml().card(fake.uuid), lambda: self.now)

    @property
    def now(self):
        return len(self.watts) / 100

    def spend(self, seconds, watts):
        for _ in range(round(seconds * 100)):
            self.watts.append(watts)
            self.fake.milliwatts = 10 * sum(([50] * 100 + self.watts)[-100:])
            if self.fake.millijoules is not None and len(self.watts) % 10 == 0:
                self.fake.millijoules = 10 * sum(self.watts)
            if len(self.watts) % round(100 * meter.POLL_INTERVAL_S) == 0:
                self.meter.poll()

    def run(self, seconds, work="a", with_other_leases=False):
        start = self.now
        self.spend(seconds, 250)
        return self.meter.measure(Span(start, self.now, with_other_leases), work, seconds * 1e6)


@pytest.mark.parametrize("millijoules", [0, None], ids=["energy counter", "average power"])
def test_power_is_known_for_one_long_kernel_or_one_repeated(fake, millijoules):
    fake.millijoules = millijoules
    bench = Bench(fake)
    assert bench.run(0.5) == (False, None)
    bench.spend(2, 50)
    assert bench.run(2.0) == (False, pytest.approx(250))
    bench.spend(2, 50)
    powers = [bench.run(0.2)[1] for _ in range(16)]
    assert powers == ([None] * 7 + [pytest.approx(250)]) * 2


def test_power_is_unknown_with_gaps_other_kernels_or_no_sensor(fake):
    bench = Bench(fake)
    for _ in range(20):
        assert bench.run(0.2) == (False, None)
        bench.spend(0.1, 50)
    assert {bench.run(0.3, work) for work in "ab" * 10} == {(False, None)}
    assert Meter(None).measure(Span(0, 5), "a", 5e6) == (False, None)


def test_a_run_beside_another_lease_or_process_is_shared_and_has_no_power(fake):
    bench = Bench(fake)
    assert bench.run(2.0, with_other_leases=True) == (True, None)
    fake.processes = 2
    assert bench.run(2.0) == (True, None)
    fake.processes = 1
    bench.spend(2, 50)
    assert bench.run(0.01) == (False, None)

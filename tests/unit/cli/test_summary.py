from gpuloom_cli.rendering.summary import summarise
from gpuloom_cli.running.command import slowdown_from_load


def evaluation(device="Xeon on box", predicted_us=2000.0, basis="roofline"):
    return {"device": device, "predicted_us": predicted_us, "measured_us": 3000.0, "basis": basis}


def report(evaluations, count=None, fallbacks=None, lines=(), replaced_us=900_000.0):
    count = count or len(evaluations)
    totals = {"evaluations": count, "operations": 30 * count, "kernels": count, "unfused_operations": 0}
    totals |= {"measured_us": 3000.0 * count, "compile_us": 41_000.0}
    totals |= {"wall_us": 2e6, "fused_us": 100_000.0, "replaced_us": replaced_us}
    totals |= {"compiled_us": 0.0, "interpreter_us": 0.0}
    return {
        "evaluations": evaluations,
        "totals": totals,
        "fallbacks": fallbacks or {},
        "lines": lines,
        "loops": [],
        "notes": [],
    }


def test_it_opens_with_a_verdict_and_sets_the_prediction_against_the_measurement(tmp_path, monkeypatch):
    (tmp_path / "a.py").write_text("import numpy\n  b = np.sort(a)\n")
    monkeypatch.chdir(tmp_path)
    lines = [
        {"file": str(tmp_path / "a.py"), "line": line, "time_us": time_us, "fused_us": 0}
        for line, time_us in [(2, 1.5e6), (1, 2e4)]
    ]
    assert summarise(report([evaluation()], fallbacks={"numpy.sort": 2}, lines=lines)) == [
        "gpuloom: 5% of this 2.00 s run was fused work, which saved an estimated 800 ms",
        "  lines      75%  1.50 s at a.py:2: b = np.sort(a)",
        "  kernels    30 operations fused into 1 kernel in 1 evaluation; 3.00 ms running, 41.0 ms compiling",
        "  device     Xeon on box: 1 evaluation",
        "             predicted 2.00 ms (roofline), measured 3.00 ms",
        "  fallbacks  numpy.sort x2",
    ]


def test_it_says_plainly_when_it_did_not_help():
    assert summarise(report([])) == ["gpuloom: did not help; nothing was fused in this 2.00 s run"]
    assert summarise(report([evaluation()], replaced_us=120_000.0))[0].startswith(
        "gpuloom: did not help; 5% of"
    )


def test_work_without_a_prediction_is_left_out_of_the_comparison():
    lines = summarise(report([evaluation(basis="forest v3"), evaluation(predicted_us=None, basis=None)]))
    assert (
        lines[-1].strip() == "predicted 2.00 ms (forest v3), measured 3.00 ms, over the 1 with a prediction"
    )


def test_it_stays_short_however_long_the_run():
    evaluations = [evaluation(device=f"device {at % 50}") for at in range(10_000)]
    lines = summarise(report(evaluations, 50_000, {f"numpy.f{at}": at for at in range(100)}))
    assert len(lines) <= 12 and max(map(len, lines)) < 120
    assert "50,000 evaluations" in lines[1] and "first 10,000" in lines[-2] and "95 more" in lines[-1]


def test_a_device_name_cannot_drive_the_terminal():
    assert r"\x1b[2J" in summarise(report([evaluation(device="\x1b[2J")]))[2]


def test_the_estimate_for_numpy_allows_for_a_busy_machine(tmp_path):
    schedstat = tmp_path / "schedstat"
    assert slowdown_from_load(str(schedstat)) == 1
    for counters, slowdown in (("0 0 0", 1), ("2000 0 7", 1), ("2000 6000 7", 4)):
        schedstat.write_text(counters + "\n")
        assert slowdown_from_load(str(schedstat)) == slowdown

"""`gpuloom run` alone, as a real process."""

import json
import os
import signal
import subprocess
import textwrap
from contextlib import closing

import pytest

from gpuloom_rpc.config import CLUSTER
from gpuloom_store.database import sqlite_url
from gpuloom_store.samples import count_samples
from gpuloom_store.schema import open_database
from tests.support.clusters import GPULOOM, background, eventually, gpuloom

LARGE = "import numpy as np\na = np.arange(4_000_000, dtype=np.float64)\n"
SUM = "float((a * 2 + 1).sum())"
ANSWER = f"{4_000_000.0**2}\n"


@pytest.fixture
def script(tmp_path):
    def write(*parts):
        path = tmp_path / "script.py"
        path.write_text("\n".join(map(textwrap.dedent, parts)))
        return path

    return write


def stored_samples(state):
    with closing(open_database(sqlite_url(state))) as database:
        return sum(count_samples(database).values())


def test_a_lone_script_starts_nothing_and_its_measurements_reach_the_store(script, tmp_path):
    heavy = "{'grpc', 'sqlalchemy', 'sqlite3', 'typer'}"
    path = script(
        "import os, sys",
        "os.chdir('/')",
        LARGE,
        f"print({SUM})",
        f"print({heavy} & set(sys.modules))",
    )
    done = gpuloom("run", "--state", "state", "--report", "report.json", path, cwd=tmp_path)
    assert (done.stdout, done.returncode) == (ANSWER + "set()\n", 0)
    *earlier, evaluation = json.loads((tmp_path / "report.json").read_text())["evaluations"]
    assert evaluation["operations"] > evaluation["kernels"] == 1
    assert evaluation["predicted_us"] > 0 and evaluation["measured_us"] > 0
    assert done.stderr.startswith("gpuloom: ")
    assert all(part in done.stderr for part in ("fused into", evaluation["device"], "(roofline), measured"))
    eventually(lambda: not list((tmp_path / "state" / "samples").iterdir()), limit_s=300)
    assert stored_samples(tmp_path / "state") == 1 + sum(each["kernels"] for each in earlier)


def test_a_script_that_fuses_nothing_loads_no_back_end(script):
    loaded = "[name for name in sys.modules if 'lowering' in name or 'llvm' in name]"
    path = script("import sys", LARGE, "print(np.sort(a * 2)[1])", f"print({loaded})")
    done = gpuloom("run", path, GPULOOM_ALWAYS_FUSE="")
    assert done.stdout == "2.0\n[]\n" and "did not help" in done.stderr


def test_a_cluster_that_was_only_joined_is_not_needed(script, tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config" / CLUSTER).write_text(f"unix:{tmp_path}/gone.sock")
    path = script("import sys", LARGE, f"print({SUM})", "print('grpc' in sys.modules)")
    done = gpuloom("run", path, GPULOOM_CONFIG=tmp_path / "config")
    assert (done.stdout, done.returncode) == (ANSWER + "False\n", 0)


SLOW_LINES = {
    "a callback": "s.apply(lambda v: time.sleep(0.05))",
    "a function that is called back": "s.apply(slow)",
    "chained calls": "s.rolling(2).apply(lambda v: time.sleep(0.05) or 0).sum()",
    "a loop": "for i in range(5_000_000): text = str(i)",
}


@pytest.mark.parametrize("name", SLOW_LINES)
def test_a_slow_line_gets_the_time_that_the_script_measures(name, script, tmp_path):
    path = script(
        "import time, pandas as pd",
        "s = pd.Series(range(8))",
        "def slow(v):\n  time.sleep(0.05)",
        "started = time.perf_counter()",
        SLOW_LINES[name],
        "print(time.perf_counter() - started)",
    )
    done = gpuloom("run", "--report", tmp_path / "report.json", path, GPULOOM_ALWAYS_FUSE="")
    lines = {each["line"]: each for each in json.loads((tmp_path / "report.json").read_text())["lines"]}
    assert lines[6]["time_us"] / 1e6 == pytest.approx(float(done.stdout), rel=0.1)
    assert f"script.py:6: {SLOW_LINES[name][:20]}" in done.stderr


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("sys.getrefcount = lambda item: 1", "Nothing was fused, because this Python counts references"),
        ("sys.modules['pyarrow'] = None", "Frames were not fused, because that needs a PyArrow"),
        ("import pandas; pandas.__version__ = '2.3.3'", "needs pandas 3 and this is pandas 2.3.3"),
    ],
)
def test_a_failed_self_test_leaves_the_script_unfused(change, reason, script, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(f"import sys\n{change}")
    search_path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    path = script(LARGE, "import pandas as pd", "a = pd.DataFrame({'a': a})['a']", f"print({SUM})")
    done = gpuloom("run", path, PYTHONPATH=search_path)
    assert done.stdout == ANSWER and reason in " ".join(done.stderr.split())


def test_arguments_output_and_status_are_the_scripts_own(script, tmp_path):
    path = script(
        "import sys",
        "print(sys.argv, sys.excepthook is sys.__excepthook__, {'grpc', 'numpy'} & set(sys.modules))",
        "sys.exit(7)",
    )
    args = ["--report", "x", "--help", "--", "-v", "two words"]
    done = gpuloom("run", "--state", tmp_path / "state", path, *args)
    assert (done.stdout, done.returncode) == (f"{[str(path), *args]} True set()\n", 7)
    assert "nothing was fused" in done.stderr
    assert not (tmp_path / "state").exists()


def test_a_failing_script_shows_its_own_traceback(script):
    done = gpuloom("run", script(LARGE, f"print({SUM})", "1 / 0"))
    assert (done.stdout, done.returncode) == (ANSWER, 1)
    assert done.stderr.count('File "') == 1 and "ZeroDivisionError" in done.stderr


def test_threads_and_exit_handlers_can_still_evaluate(script, tmp_path):
    path = script(
        "import atexit, threading, time",
        LARGE,
        f"print({SUM})",
        f"atexit.register(lambda: print({SUM}))",
        f"threading.Thread(target=lambda: (time.sleep(0.2), print({SUM}))).start()",
    )
    done = gpuloom("run", "--report", tmp_path / "report.json", path)
    assert (done.stdout, done.returncode) == (3 * ANSWER, 0)
    assert json.loads((tmp_path / "report.json").read_text())["totals"]["evaluations"] >= 3


def test_a_script_can_fork_before_and_after_an_evaluation(script):
    path = script(
        "import os, sys, warnings",
        "warnings.simplefilter('ignore', DeprecationWarning)",
        LARGE,
        f"""
        for _ in range(2):
            if not os.fork():
                import sqlalchemy
                print({SUM})
                sys.exit(0)
            assert os.wait()[1] == 0
            print({SUM}, flush=True)
        """,
    )
    done = gpuloom("run", path)
    assert (done.stdout, done.returncode) == (4 * ANSWER, 0)
    assert done.stderr.startswith("gpuloom: ") and done.stderr.count("gpuloom: ") == 1


def test_ctrl_c_ends_the_script_and_still_gives_the_summary(script):
    path = script(LARGE, f"print({SUM}, flush=True)", "while True: float(np.sin(a).sum())")
    with background(*GPULOOM, "run", path, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == ANSWER
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGINT and errors.count("\nKeyboardInterrupt") == 1
    assert "KeyboardInterrupt" in errors and "fused into" in errors


def test_a_script_still_runs_if_its_measurements_cannot_be_saved(script):
    path = script(LARGE, f"print({SUM})")
    done = gpuloom("run", "--state", path / "under-a-file", path)
    assert (done.stdout, done.returncode) == (ANSWER, 0)
    assert "measurements were not saved" in done.stderr and "Not a directory" in done.stderr


def test_a_report_never_overwrites_a_script(script):
    path = script("print('started')")
    before = path.read_text()
    done = gpuloom("run", "--report", path, __file__)
    assert (done.returncode, path.read_text()) == (2, before)
    assert "--report would overwrite" in done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--report", "no/such/folder.json"], "cannot write the report"),
        (["--cluster", "nonsense"], "HOST:PORT"),
        (["--cluster", "unix:gone.sock"], "no cluster answers at unix:gone.sock"),
    ],
)
def test_bad_options_stop_it_before_the_script_starts(script, tmp_path, options, cause):
    done = gpuloom("run", *options, script("print('started')"), cwd=tmp_path)
    assert (done.stdout, done.returncode) == ("", 1)
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_a_missing_script_is_named(tmp_path):
    done = gpuloom("run", "missing.py", cwd=tmp_path)
    assert done.returncode == 2 and "missing.py" in done.stderr
    assert "Traceback" not in done.stderr and "fused" not in done.stderr

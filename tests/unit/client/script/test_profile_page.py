"""What the profile says of loops and of frames, and `%%gpuloom_profile`."""

import html
import re
import subprocess
import sys

from gpuloom._profile.page import render
from gpuloom._profile.recorder import Recorder
from gpuloom._runtime.report import LoopVerdict, Report
from gpuloom_cli.rendering.summary import summarise
from tests.support.profile_pages import Page

LOOPS = """\
for i in range(n):
    a[i] = i
    print(i)
while n:
    n = step(n)
"""


def test_the_loop_compilers_verdicts_reach_the_page_the_report_and_the_summary():
    report = Report()
    recorder = Recorder(report, "s.py", LOOPS)
    recorder.reach(("s.py", 1))
    report.count_compiled(0.5, 8.5)
    recorder.stop()
    report.loops["s.py", 1] = LoopVerdict(3, True, "it calls print", ("s.py", 3))
    report.loops["s.py", 4] = LoopVerdict(5, False, "it calls <step>", ("s.py", 5))
    report.totals["wall_us"] = 2e6

    page = Page(render("s.py", report, recorder))
    assert "Compiled" in page.line(1) and "it calls print (line 3)" in page.line(1)
    assert "Compiled together with line 1" in page.line(2)
    assert "Interpreter" in page.line(3) and "Compiled" not in page.line(3)
    assert "This loop was not compiled: it calls <step> (line 5)" in page.line(4)

    figures = report.to_json()
    assert figures["loops"][1]["obstacle_place"] == {"file": "s.py", "line": 5}
    assert summarise(figures) == [
        "gpuloom: 25% of this 2.00 s run was compiled loops, which saved an estimated 8.00 s",
        "  loops      1 of 2 hot loops compiled; 500 ms in place of about 8.50 s",
        "             s.py:1 was partly compiled: it calls print (s.py:3)",
        "             s.py:4 was not compiled: it calls <step> (s.py:5)",
    ]


NOTEBOOK = '''
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.display_pub.publish = lambda data: print(repr(data["text/html"]))
shell.run_cell("%load_ext gpuloom")
shell.run_cell("""
import numpy as np, pandas as pd
df = pd.DataFrame({"a": np.arange(100_000.0), "k": np.arange(100_000) % 7})
def doubled(column):
    return column * 2
""")
done = shell.run_cell("""%%gpuloom_profile
df["b"] = doubled(df["a"])
for _, row in df.head(3).iterrows():
    pass
float(df.groupby("k")["b"].sum().sum())
""")
assert done.result == 99_999 * 100_000 and "row" in shell.user_ns
assert type(shell.run_cell("%%gpuloom_profile\\n1 / 0").error_in_exec) is ZeroDivisionError
shell.run_cell("%unload_ext gpuloom")
assert shell.find_cell_magic("gpuloom_profile") is None
'''


def test_a_cell_shows_its_page_keeps_its_value_and_may_fail(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    first, failed = (
        Page(html.unescape(each).replace("\\n", "\n")) for each in re.findall('srcdoc="(.*?)"', done.stdout)
    )
    assert "Fused" in first.line(1) and "query plan" in first.line(1)
    assert "one row at a time" in first.line(2)
    assert "1 / 0" in failed.line(1)

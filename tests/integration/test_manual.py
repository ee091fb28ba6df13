"""The manual's links resolve, and the commands of docs/getting-started.md print what the page shows."""

import re
import shlex
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from gpuloom_rpc.peers import user_name
from tests.support.clusters import GPULOOM, background, eventually, gpuloom

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
JOB = re.compile(r"job-[0-9a-f]{12}")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yield the file and the anchor of each relative link."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert not [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_the_readme_lists_every_page():
    assert set(PAGES) - {target for target, _ in links(ROOT / "README.md")} == {ROOT / "README.md"}


def walk_through(title):
    """Return a section of the page, and each of its commands as its arguments and the output shown."""
    section = (ROOT / "docs/getting-started.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    sessions = "".join(re.findall(r"```console\n(.*?)```", section, re.S))
    steps = [step.partition("\n") for step in sessions.split("$ gpuloom ")[1:]]
    assert len(steps) == len(re.findall(r"^\$ ", sessions, re.M)) > 0
    return section, [(shlex.split(command), shown) for command, _, shown in steps]


def printed(arguments, **options):
    done = gpuloom(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def words(text):
    return [line.split() for line in text.splitlines()]


def untimed(output):
    """Return a run's output without what follows from the clock: times, the verdict and the slow lines."""
    output = re.sub(r"^.* at depot\.py:\d+: .*\n", "", output, flags=re.M)
    output = re.sub(r"[\d.,]+ (us|ms|s|min)\b", "TIME", output)
    return re.sub(r"^gpuloom: .*% of this TIME run was fused work, .*", "VERDICT", output, flags=re.M)


def anonymous(output, user, host):
    """Return a command's words without the names, ports and times that differ between machines."""
    output = re.sub(r"127\.0\.0\.1:\d+|\d{4}-\d\d-\d\d [\d:]+|\b\d+s\b", "*", output)
    return [["*" if word in (user, host) else word for word in line] for line in words(output)]


@pytest.mark.slow
def test_speeding_up_a_script(tmp_path):
    section, steps = walk_through("Speed up a script")
    (tmp_path / "depot.py").write_text(re.search(r"```python\n(.*?)```", section, re.S)[1])
    for arguments, shown in steps:
        output = printed(arguments, cwd=tmp_path, GPULOOM_ALWAYS_FUSE=0, GPULOOM_STATE=tmp_path / "state")
        assert untimed(output) == untimed(shown)


@pytest.mark.slow
def test_sharing_a_box(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULOOM_STATE", str(tmp_path))
    _, [(up, banner), *steps] = walk_through("Share a box")
    names, job = (user_name(), socket.gethostname()), ""
    with ExitStack() as stack:
        cluster = stack.enter_context(background(*GPULOOM, *up, "--port", 0, stderr=subprocess.DEVNULL))
        assert anonymous(cluster.stdout.readline(), *names) == anonymous(banner, "ada", "vm")[:1]
        for arguments, shown in steps:
            output = printed([JOB.sub(job, argument) for argument in arguments])
            if "--detach" in arguments:
                job = output.strip()
                stack.callback(gpuloom, "cancel", job)
                eventually(lambda job=job: is_running(job))
            assert anonymous(output, *names) == anonymous(JOB.sub(job, shown), "ada", "vm")


def is_running(job):
    """Return True once the job's command has started, as it has by the time that a reader types again."""
    for process in psutil.process_iter(["name", "environ"]):
        if process.info["name"] == "sleep" and (process.info["environ"] or {}).get("GPULOOM_JOB_ID") == job:
            return True
    return False


def test_predicting_a_kernel():
    for arguments, shown in walk_through("Predict a kernel")[1]:
        assert words(printed(arguments)) == words(shown)

"""Whose commands a node takes, from which scheduler, and who may read their logs."""

import os
import pwd
import socket
import time

import pytest

from gpuloom.v1 import scheduler_pb2 as pb
from gpuloom_executor.commands import accounts, dispatcher, folders, node
from gpuloom_executor.commands.accounts import Offer
from gpuloom_executor.commands.logs import JobLogs
from gpuloom_rpc import errors
from gpuloom_rpc.peers import user_name
from gpuloom_rpc.tokens import Caller, Role
from tests.support.clusters import eventually

ADA, BOB, ADMIN = Caller("ada", "", Role.USER), Caller("bob", "", Role.USER), Caller("op", "", Role.ADMIN)


@pytest.fixture
def people(monkeypatch, tmp_path):
    uids = {"ada": 61000, "daemon": 2, "old": 1500, "toor": 0, "nfsnobody": 65534}

    def account(name):
        return pwd.struct_passwd((name.lower(), "x", uids[name.lower()], 61001, "", "/", "/bin/sh"))

    (settings := tmp_path / "login.defs").write_text("SYS_UID_MIN 100\n#UID_MIN 1\nUID_MIN\t2000\n")
    monkeypatch.setattr(accounts, "_LOGIN_DEFS", settings)
    monkeypatch.setattr(pwd, "getpwnam", account)
    monkeypatch.setattr(os, "getgrouplist", lambda name, group: [61002, group])


@pytest.mark.parametrize(
    ("uid", "has_tls", "run_as_owner", "offer"),
    [
        (61000, True, False, Offer("61000")),
        (0, False, False, Offer("root")),
        (0, True, False, Offer()),
        (0, True, True, Offer("", True)),
    ],
)
def test_what_a_node_offers(monkeypatch, uid, has_tls, run_as_owner, offer):
    monkeypatch.setenv("USER", "someone")
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    assert accounts.offer_to_trusted(has_tls=has_tls, run_as_owner=run_as_owner) == offer


@pytest.mark.parametrize("owner", ["daemon", "old", "toor", "nfsnobody", "Ada", "missing", ""])
def test_no_command_runs_as_a_system_account_or_as_another_name(people, owner):
    with pytest.raises(errors.FailedPreconditionError, match="account"):
        Offer("", True).account_for(owner)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_root_runs_a_command_as_its_owner_and_enters_the_folder_as_the_owner(rig, people):
    assert rig.node(rig.executor(run_as_owner=True)).runs_as_owner
    key = rig.submit(
        "grep -E '^(Uid|Gid|Groups|CapEff)' /proc/self/status >> /dev/stderr", owner="ada", folder="/"
    )
    assert rig.end(key) == ("succeeded", 0)
    assert " ".join(rig.log(key).split()) == (
        f"Uid: {'61000 ' * 4}Gid: {'61001 ' * 4}Groups: 61001 61002 CapEff: {'0' * 16}"
    )
    rig.folder.chmod(0o700)
    assert rig.end(key := rig.submit("true", owner="ada")) == ("declined", None)
    assert "Permission denied" in rig.scheduler.ends[key].reason


def test_a_server_that_is_not_trusted_gets_no_offer_and_is_not_obeyed(rig, monkeypatch, caplog):
    monkeypatch.setattr(node, "is_trusted", lambda address: False)
    executor = rig.executor()
    assert not rig.node(executor).command_user and "is not this user's or root's" in caplog.text
    monkeypatch.setattr(dispatcher, "is_trusted", lambda address: False)
    rig.submit("touch ran")
    monkeypatch.setattr(node, "is_trusted", lambda address: True)
    eventually(lambda: "ignoring the server" in caplog.text)
    assert rig.node(executor).command_user == user_name()
    assert not rig.records() and not (rig.folder / "ran").exists()


def test_a_scheduler_that_is_just_starting_gets_an_offer_at_once(rig, monkeypatch, caplog):
    monkeypatch.setattr(node, "is_trusted", lambda address: rig.scheduler.has_answered)
    assert rig.node(rig.executor()).command_user == user_name()
    assert "runs no batch jobs" not in caplog.text


def test_an_executor_that_cannot_write_its_state_serves_on_and_says_why(rig, caplog):
    (rig.folder / "file").touch()
    executor = rig.executor(state=rig.folder / "file" / "state")
    assert not rig.node(executor).command_user and "runs no batch jobs: cannot use" in caplog.text
    assert rig.call(executor, "GetUsage").sessions == 0


def test_executors_that_share_a_state_folder_keep_to_their_own_records(rig):
    first = rig.executor(name=None)
    rig.processes(key := rig.submit("echo $$; exec sleep 600", node=socket.gethostname()))
    renamed = rig.node(second := rig.executor(name=None))
    assert renamed.name != rig.node(first).name and renamed.command_user == user_name()
    rig.processes(other := rig.submit("echo $$; exec sleep 600", node=renamed.name))
    assert {path.name: path.parent.name for path in rig.records()} == {
        key: socket.gethostname(),
        other: renamed.name,
    }
    assert rig.call(second, "ReadLog", job_id=key, attempt=1).data.decode() == rig.log(key)


def test_names_stay_inside_their_folder():
    names = ["..", ".", "a/b", "a%2Fb", "", "x" * 300, "é", "ada", "Ada", ".lock"]
    made = [folders.file_name(name) for name in names]
    assert len(set(made)) == len(names)
    assert all(0 < len(each) < 256 and "/" not in each and each[0] != "." for each in made)


def _share(owner="ada", **fields):
    return pb.Job(request=pb.JobRequest(owner=owner), placements=[pb.Placement(node="box")], **fields)


def test_a_log_is_for_its_owner_and_admins(tmp_path):
    logs = JobLogs(tmp_path / "executor", {"job-1": _share(), "job-2": _share(has_command=True)}.__getitem__)
    appends = [(0, b"abc"), (1, b"bcde"), (0, b"xy"), (9, b"gap"), (0, b"")]
    assert [logs.append(ADA, "box", "job-1", *each) for each in appends] == [3, 5, 5, 5, 5]
    reads = [
        logs.read(caller, "job-1", 1, 0, at) for caller, at in ((ADA, 0), (ADMIN, -2), (ADA, -9), (ADA, 9))
    ]
    assert reads == [(b"abcde", 5), (b"de", 5), (b"abcde", 5), (b"", 5)]
    for error, attempt in (
        (errors.NotFoundError, lambda: logs.read(BOB, "job-1", 1, 0, 0)),
        (errors.NotFoundError, lambda: logs.read(ADMIN, "job-1", 2, 0, 0)),
        (errors.PermissionDeniedError, lambda: logs.read(None, "job-1", 1, 0, 0)),
        (errors.InvalidArgumentError, lambda: logs.read(BOB, "../ada/job-1", 1, 0, 0)),
        (errors.PermissionDeniedError, lambda: logs.append(BOB, "box", "job-1", 5, b"x")),
        (errors.PermissionDeniedError, lambda: logs.append(None, "box", "job-1", 5, b"x")),
        (errors.FailedPreconditionError, lambda: logs.append(ADA, "other", "job-1", 5, b"x")),
        (errors.FailedPreconditionError, lambda: logs.append(ADA, "box", "job-2", 0, b"x")),
        (errors.InvalidArgumentError, lambda: logs.append(ADA, "box", "job-1", 5, bytes(2**20 + 1))),
    ):
        with pytest.raises(error):
            attempt()


def test_logs_are_deleted_only_once_their_jobs_have_ended_long_ago(rig):
    executor, long_ago = rig.executor(), time.time() - 1000
    for name in ("old", "forgotten", "quiet", "recent"):
        rig.scheduler.jobs[name] = _share(user_name())
        rig.call(executor, "AppendLog", job_id=name, data=b"text")
    for path in rig.state.glob("*/logs/*/*"):
        os.utime(path, (long_ago, long_ago))
    rig.scheduler.jobs["old"].end_time.FromSeconds(int(long_ago))
    rig.scheduler.jobs["recent"].end_time.GetCurrentTime()
    del rig.scheduler.jobs["forgotten"]
    rig.scheduler.retention_s = 500
    eventually(lambda: not rig.log("old") and not rig.log("forgotten"))
    executor.stop()
    assert rig.log("quiet") == rig.log("recent") == "text"

"""The default state folder, as several made-up hosts see it."""

import errno
import fcntl
import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import pytest

from gpuloom_rpc import host_state
from gpuloom_rpc.settings import load_settings


@pytest.fixture
def top(tmp_path):
    return tmp_path / "my home/gpuloom"


@pytest.fixture
def old(top):
    (top / "logs").mkdir(parents=True)
    return top


@pytest.fixture
def on(top, monkeypatch):
    """Return a function that gives the state folder on a host. Each thread may be another host."""
    here, read = threading.local(), host_state._read
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename=here.name))
    monkeypatch.setattr(host_state, "_read", lambda path: here.files.get(path, None) or read(path))

    def state(name, *, kind="nfs4", machine="one id", boot=None, locks=" ", **environ):
        home = str(top.parent).replace(" ", "\\040")
        here.name, here.files = name, {
            host_state._MOUNTS: f"a / ext4 rw\nb {home} autofs rw\nc {home} {kind} rw\nd {home}2 xfs rw",
            host_state._MACHINE_ID: machine,
            host_state._BOOT_ID: boot or f"{name}{machine}".encode().hex(),
            host_state._LOCKS: locks,
        }  # fmt: skip
        return load_settings({"XDG_STATE_HOME": str(top.parent), **environ}).state

    return state


def test_a_local_folder_outlasts_every_change_of_name_and_id(on, top):
    assert on("laptop", kind="ext4") == top and not top.exists()
    top.mkdir(parents=True)
    assert {on(name, kind="ext4", machine=name) for name in ("laptop", "dhcp-7", "3fa9c1")} == {top}


def test_clones_and_namesakes_on_nfs_each_keep_a_private_folder(on, top):
    def folders():
        return [on("a"), on("b"), on("a", machine="another"), on("../..")]

    assert len(set(before := folders())) == 4 and before == folders()
    assert {folder.parent for folder in before} == {top / "hosts"}
    assert {folder.stat().st_mode & 0o077 for folder in (top, *before)} == {0}


def test_a_container_shares_the_folder_of_the_machine_that_runs_it(on, old):
    assert on("a", boot="1") == on("3fa9c1", machine="image", boot="1") == old
    assert on("b", boot="2") == on("77d0e2", machine="image", boot="2") == on("b", boot="3") != old


def test_a_named_folder_is_used_as_given(on, old):
    assert on("a", GPULOOM_STATE=str(old)) == on("b", GPULOOM_STATE=str(old)) == old
    assert os.listdir(old) == ["logs"]


def test_commits_that_are_only_in_the_log_are_carried_over(on, old, tmp_path):
    with closing(sqlite3.connect(tmp_path / "gpuloom.db")) as killed:
        killed.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (7)")
        for name in ("gpuloom.db", "gpuloom.db-wal"):
            shutil.copy(tmp_path / name, old)
    with closing(sqlite3.connect(on("a") / "gpuloom.db")) as carried:
        assert carried.execute("SELECT x FROM t").fetchall() == [(7,)]
    assert os.listdir(on("b")) == []


def test_of_hosts_and_processes_that_start_together_one_host_inherits(on, old):
    names, together = "aabbccdd", threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(lambda name: (together.wait(), on(name))[1], names))
    assert folders == list(map(on, names)) and folders.count(old) == 2 and len(set(folders)) == 4


def test_a_crash_while_inheriting_leaves_the_state_to_be_inherited(on, old, monkeypatch):
    def link(source, target, link=os.link):
        if target.endswith("first"):
            raise KeyboardInterrupt
        link(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "remove", lambda path: None)
        patch.setattr(os, "link", link)
        on("a")
    assert on("a") == old != on("b")


@pytest.mark.parametrize(("call", "code"), [("link", errno.EPERM), ("fsync", errno.EDQUOT)])
def test_state_is_inherited_without_hard_links_and_over_quota(on, old, monkeypatch, call, code):
    with monkeypatch.context() as patch:
        patch.setattr(os, call, mock.Mock(side_effect=OSError(code, os.strerror(code))))
        assert on("a") == old
        assert (old / "hosts/first").exists() == (call == "link")
    assert on("a") == old != on("b")


@pytest.mark.parametrize("name", ["cluster.address", "logs/job.log", "executor/nodes/a/.lock"])
def test_state_that_is_in_use_goes_to_the_host_that_uses_it(on, old, name):
    (old / name).parent.mkdir(parents=True, exist_ok=True)
    with (old / name).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        elsewhere = on("b")
        assert on("a", locks=f"1: FLOCK ADVISORY WRITE 9 00:2f:{os.fstat(file.fileno()).st_ino} 0 EOF") == old
    assert on("b") == elsewhere != old


@pytest.mark.parametrize("server_is_first", [True, False])
def test_the_host_that_exports_the_folder_shares_none_with_its_clients(on, old, server_is_first):
    first = on("server", kind="xfs") if server_is_first else on("a")
    server, client = on("server", kind="xfs"), on("a")
    assert server != client and first == old == (server if server_is_first else client)


def test_a_home_folder_that_moves_to_nfs_keeps_its_host(on, old):
    assert on("a", kind="ext4") == old != on("b")
    assert on("a") == old


def test_a_folder_that_cannot_be_written_is_no_error_yet(on, top):
    top.parent.touch()
    assert on("a").parent == top / "hosts" and on("a", kind="ext4") == top

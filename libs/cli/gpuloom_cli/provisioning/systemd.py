"""Writes the systemd units that run the services, and says how to start them."""

import os
import pwd
import re
import shlex
import socket
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuloom_rpc.addresses import is_local, with_host
from gpuloom_rpc.config import Config
from gpuloom_rpc.errors import FailedPreconditionError, InvalidArgumentError
from gpuloom_rpc.host_state import is_shared
from gpuloom_rpc.peers import user_name

_UNIT = """\
[Unit]
Description=gpuloom {service}
After=network.target
{condition}StartLimitIntervalSec=0

[Service]
{user}Environment={config}
ExecStart={command}
Restart=always
RestartSec=2
{particular}UMask=0077

[Install]
WantedBy={target}
"""
#: Batch jobs outlive the executor, and one that runs out of memory or tasks must not take it down. The unit
#: lacks NoNewPrivileges because CUDA makes its device files with the setuid nvidia-modprobe.
_EXECUTOR_SETTINGS = "KillMode=process\nOOMPolicy=continue\nTasksMax=infinity\n"


def default_folder() -> Path:
    return Path("/etc/gpuloom") if os.geteuid() == 0 else Path("~/.config/gpuloom-cluster").expanduser()


def listen_address(host: str, port: int) -> str:
    address = with_host(str(port), host)
    return address if is_local(address) else f"0.0.0.0:{port}"


class Units:
    """The units in a cluster's folder. They are system units for root, and user units for anyone else."""

    def __init__(self, folder: Path, user: str | None, *, run_as_owner: bool = False) -> None:
        """With `run_as_owner`, the executor is root whoever `user` is, and runs each job as its owner."""
        self._folder, self._is_system = folder / "systemd", os.geteuid() == 0
        if run_as_owner and not self._is_system:
            raise InvalidArgumentError(
                "only root can have jobs run as their owners; use sudo, or drop --run-as-owner"
            )
        self._run_as_owner = run_as_owner
        self._has_needless_root = False
        self._paths: list[Path] = []
        self._is_update = False
        if user is None and self._is_system:
            user = _earlier_user(self._folder)
        if user is not None and not self._is_system and user != user_name():
            raise InvalidArgumentError(
                f"only root can have the services run as {user}; use sudo, or drop --user"
            )
        try:
            self._user = pwd.getpwnam(user) if user is not None and self._is_system else None
        except KeyError:
            raise InvalidArgumentError(
                f"there is no user {user}; make one: useradd --system --create-home {user}"
            ) from None

    def make_folder(self) -> None:
        """Make the units' folder, so that the services' user can enter it whatever root's umask is."""
        umask = os.umask(0o022)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FailedPreconditionError(f"cannot make {self._folder}: {error.strerror}") from None
        finally:
            os.umask(umask)

    def hand_over(self, folder: Path) -> None:
        """Make the services' user the owner of a folder and its files."""
        if self._user is not None:
            _give(folder, self._user.pw_uid, self._user.pw_gid)

    def write(self, service: str, config: Config, options: Sequence[str]) -> None:
        as_root = self._run_as_owner and service == "executor"
        self._has_needless_root |= self._is_system and self._user is None and not as_root
        options = [*options, *["--run-as-owner"] * as_root]
        command = (sys.executable, "-P", "-m", "gpuloom_cli", "serve", service, *options)
        text = _UNIT.format(
            service=service,
            condition=self._condition(),
            user="" if self._user is None or as_root else f"User={self._user.pw_name}\n",
            config=_quoted(f"GPULOOM_CONFIG={config.folder}"),
            command=" ".join(_quoted(part.replace("$", "$$")) for part in command),
            particular=_EXECUTOR_SETTINGS if service == "executor" else "NoNewPrivileges=yes\n",
            target="multi-user.target" if self._is_system else "default.target",
        )
        self._paths.append(path := self._folder / f"gpuloom-{service}.service")
        self._is_update |= path.exists()
        path.write_text(text, encoding="utf-8")
        if as_root:  # whoever could change these files could give root's executor another scheduler
            _give(config.folder, 0, 0)
        else:
            self.hand_over(config.folder)

    def _condition(self) -> str:
        """Tie a user's unit to this host. With a shared home folder, enabling it enables it on every host."""
        if self._is_system or not is_shared(str(Path.home())):
            return ""
        return f"ConditionHost={socket.gethostname()}\n"

    def how_to_start(self) -> str:
        units = (
            shlex.quote(str(self._folder)) + "/" + ("*.service" if self._paths[1:] else self._paths[0].name)
        )
        systemctl = "systemctl" if self._is_system else "systemctl --user"
        lines = ["  loginctl enable-linger"] * (not self._is_system) + [f"  {systemctl} enable --now {units}"]
        if self._is_update:
            lines.append(f"  {systemctl} restart {' '.join(path.stem for path in self._paths)}")
        if self._user is not None:
            needed = (self._folder, Path(sys.executable), Path(sys.executable).resolve(), Path(__file__))
            lines += (
                f"{self._user.pw_name} may not enter {folder}, so that will fail. Open it, or go elsewhere."
                for folder in sorted({folder for path in needed for folder in path.parents})
                if not _may_enter(self._user, folder)
            )
        elif self._has_needless_root:
            lines.append("That runs as root. It is safer to repeat this command with --user NAME.")
        return "\n".join(lines)


def _give(folder: Path, uid: int, gid: int) -> None:
    for path in (folder, *folder.iterdir()):
        os.chown(path, uid, gid, follow_symlinks=False)


def _earlier_user(folder: Path) -> str | None:
    """Return the user of the existing units, so that writing them again does not make them root's."""
    for path in folder.glob("gpuloom-*.service"):
        if found := re.search(r"^User=(.+)$", path.read_text("utf-8", "replace"), re.MULTILINE):
            return found[1]
    return None


def _may_enter(user: pwd.struct_passwd, folder: Path) -> bool:
    status = folder.stat()
    if user.pw_uid in (0, status.st_uid):
        return True
    in_group = status.st_gid in os.getgrouplist(user.pw_name, user.pw_gid)
    return bool(status.st_mode & (stat.S_IXGRP if in_group else stat.S_IXOTH))


def _quoted(text: str) -> str:
    text = text.replace("%", "%%")
    if shlex.quote(text) == text:
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

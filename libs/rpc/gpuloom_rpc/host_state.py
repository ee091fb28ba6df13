"""Gives each host its own part of the default state folder, which a lab may mount on every machine.

SQLite's write-ahead log needs all of a database's users to share memory, and `up` announces a loopback
address, so no two hosts may use one folder.

    hosts/first    names the host that uses the top folder itself
    hosts/HOST/    the state folder of each other host
    hosts/boot-ID  names the host that a running kernel was first seen as, for the containers on it

Nothing is ever moved. Existing state goes to its host when `first` is created, which is one atomic step, so
an unwritten log stays beside its database and running processes keep their paths.

Every `gpuloom run` imports this module, so it loads only what the interpreter has loaded already.
"""

import os

HOSTS = "hosts"
_FIRST = "first"
#: Marks a `first` host that had the folder on its own disk.
_OWN_DISK = " on its own disk"
#: Any other kind of file system may be mounted on several machines. The last line has virtual machines' views
#: of the computer that runs them.
_LOCAL_KINDS = (
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "jfs", "reiserfs", "tmpfs", "ramfs"),
    *("rootfs", "overlay", "aufs", "fuse.fuse-overlayfs", "ecryptfs", "fuse.gocryptfs", "fuse.encfs"),
    *("fuseblk", "vfat", "exfat", "ntfs", "ntfs3", "wslfs", "drvfs"),
    *("9p", "virtiofs", "vboxsf", "fakeowner", "fuse.grpcfuse"),
)
_MOUNTS, _LOCKS = "/proc/self/mounts", "/proc/locks"
_MACHINE_ID, _BOOT_ID = "/etc/machine-id", "/proc/sys/kernel/random/boot_id"


def host_folder(top: str) -> str:
    """Return this host's state folder, which is `top` or a folder under it."""
    hosts, host = os.path.join(top, HOSTS), _host_name()
    first = _read(first_path := os.path.join(hosts, _FIRST))
    if first == host + _OWN_DISK:
        return top
    if not is_shared(top):
        # Only one machine has this disk, whatever it is called today. It may export the disk to others.
        if not first and os.path.isdir(top):
            first = _write_once(first_path, host + _OWN_DISK)
        if not first or first.endswith(_OWN_DISK):
            return top
    _make(top, hosts)
    if boot := _read(_BOOT_ID):
        seen_as = _read(boot_path := os.path.join(hosts, f"boot-{boot}")) or _write_once(boot_path, host)
        if seen_as and host != first and not os.path.isdir(os.path.join(hosts, host)):
            host = seen_as
    own = os.path.join(hosts, host)
    if not first and not os.path.isdir(own) and _may_inherit(top):
        first = _write_once(first_path, host)
        if not os.path.exists(first_path):  # the disk is full, and making `own` would forfeit the state
            return top
    if first.removesuffix(_OWN_DISK) == host:
        return top
    _make(own)
    return own


def is_shared(path: str) -> bool:
    """Return whether other machines may have mounted the file system that holds a path, or would hold it."""
    path = os.path.realpath(path)
    kind, longest = "", 0
    for line in _read(_MOUNTS).split("\n"):
        if len(fields := line.split(" ")) > 2:
            point = fields[1].replace("\\040", " ").rstrip("/") + "/"
            if len(point) >= longest and f"{path}/".startswith(point):
                kind, longest = fields[2], len(point)
    if kind:
        return kind not in _LOCAL_KINDS
    # With no table of mounts, as on macOS, only the system's own disk is known to be local.
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.path.exists("/var") and os.stat(path).st_dev != os.stat("/var").st_dev


def _host_name() -> str:
    """Return a folder's name for this host. Clones have one machine id, and two hosts may have one name."""
    name = os.uname().nodename.lower()
    plain = "".join(each if each.isascii() and (each.isalnum() or each in "-.") else "_" for each in name)
    # The id is meant to stay private, so only a remainder of it is shown.
    digits = int.from_bytes(os.fsencode(_read(_MACHINE_ID)), "big") % 0xFFFFFFFB
    return f"{plain}-{digits:08x}"


def _may_inherit(top: str) -> bool:
    """Return whether the top folder has state, and is either idle or in use on this very host."""
    import fcntl
    import glob

    if not any(name != HOSTS for name in glob.glob("*", root_dir=top)):
        return False
    locked = set()
    for pattern in ("cluster.address", "*.lock", "logs/*.log", "executor*/nodes/*/.lock"):
        for name in glob.glob(pattern, root_dir=top):
            try:
                with open(os.path.join(top, name), "rb") as file:
                    inode = os.fstat(file.fileno()).st_ino
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                locked.add(inode)
            except OSError:
                continue
        if locked:  # a running `up` has more of a claim than a detached job elsewhere
            ours = _read(_LOCKS)
            return any(f":{inode} " in ours for inode in locked)
    return True


def _write_once(path: str, text: str) -> str:
    """Create a file whole, unless it exists. Return what it then holds, or nothing if it cannot be made."""
    from contextlib import suppress

    _make(os.path.dirname(path))
    partial = f"{path}.{os.urandom(8).hex()}.part"
    with suppress(OSError):
        try:
            with open(partial, "x", encoding="utf-8") as file:
                print(text, file=file, flush=True)
                os.fsync(file.fileno())
            _link(partial, path, text)
        finally:
            os.remove(partial)
    return _read(path)


def _link(partial: str, path: str, text: str) -> None:
    try:
        os.link(partial, path)  # this is atomic on NFS too, but there only reading shows who won
    except OSError:  # SMB and FUSE mounts may have no hard links
        with open(path, "x", encoding="utf-8") as file:
            print(text, file=file, flush=True)
            os.fsync(file.fileno())


def _make(*folders: str) -> None:
    """Make private folders if possible. Whoever needs to write in one reports that it is missing."""
    try:
        for folder in folders:
            if not os.path.isdir(folder):
                os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError:
        return


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""

"""Connections and transactions, on SQLite or PostgreSQL."""

import os
import sqlite3
import stat
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from gpuloom_rpc.errors import CancelledError, FailedPreconditionError, InvalidArgumentError, UnavailableError
from gpuloom_rpc.extras import MissingExtraError, needed

_LOCK_WAIT_S = 20.0
_ASK_IF_WANTED_S = 0.05
#: Without these options, a server that is cut off is awaited for many minutes. A URL may override them.
_POSTGRES_DEFAULTS = {
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "keepalives_count": "5",
    "tcp_user_timeout": "10000",
}
#: A reply must mean that the commit is on disk, and a stopped process must not keep its locks for ever.
_POSTGRES_SESSION = f"""
    SET lock_timeout = '{_LOCK_WAIT_S:.0f}s';
    SET idle_in_transaction_session_timeout = '60s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_READ_ONLY_STATE = "25006"
_WAIT_FOR_LOCKS = f"PRAGMA busy_timeout = {_LOCK_WAIT_S * 1000:.0f}"


def sqlite_url(state: Path) -> str:
    """Return the URL of a state folder's database. A missing folder is created, private to this user."""
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FailedPreconditionError(f"cannot create the state folder {state}: {error.strerror}") from None
    return sa.URL.create("sqlite", database=str(state.resolve() / "gpuloom.db")).render_as_string()


class Database:
    """A pool of connections that any thread may use. Other processes may use the same database."""

    def __init__(self, url: str, *, client: str = "gpuloom") -> None:
        """Prepare the pool. PostgreSQL lists its connections under the name `client`."""
        try:
            parsed = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            # The text is left out because it may hold a password.
            raise InvalidArgumentError(
                "the database is not a URL; write sqlite:///PATH or postgresql://USER@HOST/NAME"
            ) from None
        self.name = parsed.set(query={}).render_as_string(hide_password=True)
        #: The SQLite file, or None on PostgreSQL.
        self.file: Path | None = None
        match parsed.get_backend_name():
            case "sqlite" if parsed.database in (None, "", ":memory:"):
                raise InvalidArgumentError(
                    "services cannot share an in-memory database; write sqlite:///PATH"
                )
            case "sqlite":
                # The path is made absolute in case the process changes directory.
                self.file = Path(parsed.database or "").resolve()
                parsed = parsed.set(database=str(self.file))
                _keep_from_others(self.file)
            case "postgresql" | "postgres":
                query = {**_POSTGRES_DEFAULTS, **parsed.query, "application_name": client}
                parsed = parsed.set(drivername="postgresql+psycopg", query=query)
            case _:
                raise InvalidArgumentError(f"the database is {self.name}; use a sqlite or postgresql URL")
        self.url = parsed.render_as_string(hide_password=False)
        try:
            with nullcontext() if self.file else needed("postgres", self.name):
                # SQLite drops a connection's page cache once another has written, so the last one is reused.
                self._engine = sa.create_engine(
                    parsed, pool_pre_ping=not self.file, pool_use_lifo=bool(self.file), hide_parameters=True
                )
        except MissingExtraError:
            raise
        except (ImportError, sa.exc.ArgumentError) as error:
            raise FailedPreconditionError(f"cannot load the driver for {self.name}; {error}") from None
        sa.event.listen(self._engine, "connect", _prepare_sqlite if self.file else _prepare_postgres)

    def is_starting(self) -> bool:
        """Return whether the server takes no connections yet. Refusing our password does not count."""
        if self.file:
            return False
        driver = self._engine.dialect.loaded_dbapi
        options = dict(self._engine.dialect.create_connect_args(self._engine.url)[1])
        options.pop("context", None)
        try:
            status = driver.pq.PGconn.ping(driver.conninfo.make_conninfo(**options).encode())
        except driver.Error:  # connecting will say what is wrong with the options
            return False
        return status in (driver.pq.Ping.REJECT, driver.pq.Ping.NO_RESPONSE)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Yield a connection on which each statement sees all that was committed before it."""
        with self._reporting_failures(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def read_while(self, is_wanted: Callable[[], bool]) -> Iterator[sa.Connection]:
        """Do as `read` does, but interrupt the query and raise CancelledError once `is_wanted` is False."""
        done = threading.Event()

        def watch(driver: Any) -> None:
            while not done.wait(_ASK_IF_WANTED_S):
                if not is_wanted():
                    with suppress(Exception):  # the query then merely runs to its end
                        driver.interrupt() if self.file else driver.cancel_safe()

        try:
            with self.read() as connection:
                watcher = threading.Thread(target=watch, args=(connection.connection.driver_connection,))
                watcher.start()
                try:
                    yield connection
                finally:
                    done.set()
                    watcher.join()
        except UnavailableError:
            if is_wanted():
                raise
            raise CancelledError("the caller has left") from None

    @contextmanager
    def write(self, *, lock: str | None = None) -> Iterator[sa.Connection]:
        """Yield a transaction, on disk when the block ends. Writes with one `lock` run one at a time."""
        with self._reporting_failures(), self._engine.begin() as connection:
            if self.file:
                # A transaction that reads first and then writes fails at once if another wrote between.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif lock is not None:
                key = sa.literal(zlib.crc32(f"gpuloom {lock}".encode()), sa.BigInteger)
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(key)))
            yield connection

    def erase_log(self) -> bool:
        """Empty SQLite's write-ahead log, in which overwritten data lingers. Return False if it is in use."""
        if not self.file:
            return True
        with self.read() as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")  # waiting here would block every writer
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(_WAIT_FOR_LOCKS)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError as error:
            raise UnavailableError(f"every connection to the database {self.name} is busy") from error
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]  # the rest may quote a row
            if (
                isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
                or error.connection_invalidated
                or getattr(error.orig, "sqlstate", None) == _READ_ONLY_STATE
            ):
                raise UnavailableError(f"the database {self.name} is unavailable: {cause}") from error
            raise FailedPreconditionError(f"the database {self.name} cannot be used: {cause}") from error


def _keep_from_others(file: Path) -> None:
    """Close SQLite's files to other users, as they hold jobs' environments. Connecting reports any trouble.

    A new file is its owner's alone. An existing one stays open to its group, if that may write to it.
    """
    with suppress(OSError):
        os.close(os.open(file, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    for path in (file, Path(f"{file}-wal"), Path(f"{file}-shm")):
        with suppress(OSError):
            mode = path.stat().st_mode
            if stat.S_ISREG(mode) and mode & (closed := 0o007 if mode & stat.S_IWGRP else 0o077):
                path.chmod(stat.S_IMODE(mode) & ~closed)


def _prepare_postgres(connection: Any, _record: Any) -> None:
    connection.execute(_POSTGRES_SESSION)
    connection.commit()


def _prepare_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None  # `write` begins transactions itself
    connection.execute(_WAIT_FOR_LOCKS)
    give_up_at = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # Processes that switch a new file to WAL together get SQLITE_BUSY without the usual wait.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")  # an ended job's environment must really be gone

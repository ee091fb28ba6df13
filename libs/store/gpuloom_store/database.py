"""Connections and transactions, on SQLite or PostgreSQL."""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from gpuloom_rpc.errors import FailedPreconditionError, InvalidArgumentError, UnavailableError

_LOCK_WAIT_S = 20.0


def sqlite_url(state: Path) -> str:
    """The URL of the database in a state folder, which is created, private to this user, if it is missing."""
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FailedPreconditionError(f"cannot create the state folder {state}: {error.strerror}") from None
    return sa.URL.create("sqlite", database=str(state.resolve() / "gpuloom.db")).render_as_string()


class Database:
    """A pool of connections that any thread may use. Other processes may use the same database."""

    def __init__(self, url: str) -> None:
        try:
            parsed = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            # The text is left out because it may hold a password.
            raise InvalidArgumentError(
                "the database is not a URL; write sqlite:///PATH or postgresql://USER@HOST/NAME"
            ) from None
        self.name = parsed.set(query={}).render_as_string(hide_password=True)
        self._is_sqlite = parsed.get_backend_name() == "sqlite"
        if not self._is_sqlite and parsed.get_backend_name() != "postgresql":
            raise InvalidArgumentError(f"the database is {self.name}; use a sqlite or postgresql URL")
        if self._is_sqlite:
            if parsed.database in (None, "", ":memory:"):
                raise InvalidArgumentError(
                    "services cannot share an in-memory database; write sqlite:///PATH"
                )
            # An embedded cluster lives in a script that may change directory.
            parsed = parsed.set(database=str(Path(parsed.database or "").absolute()))
        self.url = parsed.render_as_string(hide_password=False)
        try:
            self._engine = sa.create_engine(parsed, pool_pre_ping=not self._is_sqlite, hide_parameters=True)
        except (ImportError, sa.exc.ArgumentError) as error:
            raise FailedPreconditionError(f"cannot load the driver for {self.name}: {error}") from None
        if self._is_sqlite:
            sa.event.listen(self._engine, "connect", _prepare_sqlite)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection on which each statement sees all that was committed before it."""
        with self._reporting_failures(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self, *, lock: str | None = None) -> Iterator[sa.Connection]:
        """A transaction, on disk when the block ends. Those with the same `lock` run one at a time."""
        with self._reporting_failures(), self._engine.begin() as connection:
            if self._is_sqlite:
                # A transaction that reads first and then writes fails at once if another wrote between.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif lock is not None:
                key = sa.literal(zlib.crc32(f"gpuloom {lock}".encode()), sa.BigInteger)
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(key)))
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.OperationalError, sa.exc.InterfaceError) as error:
            raise UnavailableError(f"the database {self.name} is unavailable: {error.orig}") from error
        except sa.exc.TimeoutError as error:
            raise UnavailableError(f"every connection to the database {self.name} is busy") from error
        except sa.exc.DBAPIError as error:
            raise FailedPreconditionError(f"the database {self.name} cannot be used: {error.orig}") from error


def _prepare_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None  # `write` begins transactions itself
    connection.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_S * 1000:.0f}")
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

"""Filters, sorts, counts and pages jobs in the database."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import sqlalchemy as sa

from gpuloom_store.database import Database
from gpuloom_store.ledger import JOBS, JobRow
from gpuloom_store.tables import jobs

#: No character from here on has a case.
_END_OF_CASES = 0x20000
_c = jobs.c
_OPEN, _ENDED = _c.ended_at.is_(None), sa.func.coalesce(_c.ended_at, -1) >= 0  # the second uses no index
_STAGES = {
    "open": _OPEN,
    "running": _OPEN & _c.state.in_(("running", "stopping")),
    "queued": _OPEN & (_c.state == "queued"),
    "succeeded": _ENDED & (_c.outcome == "succeeded"),
    "failed": _ENDED & _c.outcome.in_(("failed", "timed out", "lost")),
    "cancelled": _ENDED & _c.outcome.in_(("cancelled", "skipped", "preempted")),
}


@dataclass(frozen=True, slots=True)
class JobQuery:
    """The fields of the proto message `SearchJobsRequest`."""

    text: str = ""
    owner: str = ""
    team: str = ""
    array_id: str = ""
    stage: str = "unspecified"
    order: str = "unspecified"
    descending: bool = False
    offset: int = 0
    limit: int = 0


def search_jobs(
    database: Database, query: JobQuery, only_owner: str | None, now: float
) -> tuple[Sequence[JobRow], int]:
    """Return a page of the jobs that match, and the count of all that do. `only_owner` hides the others'."""
    conditions = list(_conditions(query, is_sqlite=database.file is not None))
    if only_owner is not None:
        conditions.append(_c.owner == only_owner)
    if query.array_id:
        conditions.append(_c.array_id == query.array_id)
    elif conditions or query.order != "unspecified":
        # SQLite would choose the index of `array_id` for IS NULL, although most jobs are no tasks.
        conditions.append((sa.func.coalesce(_c.array_id, "") == "") | (_c.id == query.text.strip()))
    else:
        conditions.append(_c.array_id.is_(None))
    keys = [key.desc() if query.descending else key.asc() for key in (*_keys(query.order, now), _c.sequence)]
    page = sa.select(_c.sequence).where(*conditions).order_by(*keys).offset(query.offset).limit(query.limit)
    with database.read() as connection:
        found = connection.scalars(page).all()  # sorting whole rows would copy their JSON
        total = query.offset + len(found)
        if len(found) == query.limit or (query.offset and not found):
            total = connection.scalar(sa.select(sa.func.count()).select_from(jobs).where(*conditions)) or 0
        rows = {row[0]: row for row in connection.execute(JOBS.where(_c.sequence.in_(found)))}
    return [rows[sequence] for sequence in found if sequence in rows], total


def _conditions(query: JobQuery, *, is_sqlite: bool) -> Iterator[sa.ColumnElement[bool]]:
    if query.stage in _STAGES:
        yield _STAGES[query.stage]
    if query.owner:
        yield _c.owner == query.owner
    if is_sqlite and not query.team.isascii():
        yield _c.team.bool_op("GLOB")(_in_any_case(query.team))
    elif query.team:
        yield sa.func.lower(_c.team) == sa.func.lower(query.team)
    text = _c.id + " " + sa.func.coalesce(_c.name, "") + " " + _c.owner + " " + _c.team
    for word in sorted(set(query.text.split()), key=len, reverse=True):  # the longest rejects the most
        if not is_sqlite:
            yield text.icontains(word, autoescape=True)
        elif word.isascii():  # LIKE ignores the case of ASCII by itself, and more quickly than with lower()
            yield text.contains(word, autoescape=True)
        else:
            yield text.self_group().bool_op("GLOB")(f"*{_in_any_case(word)}*")


def _in_any_case(text: str) -> str:
    """Return a GLOB pattern for the text in any case. SQLite's LIKE and lower() know only ASCII's cases."""
    spellings = (_cases().get(letter.casefold(), letter) for letter in text)
    return "".join(f"[{each}]" if len(each) > 1 or each in "*?[" else each for each in spellings)


@cache
def _cases() -> dict[str, str]:
    """Return, by folded form, the letters that have it. Some have three, as Greek's sigma does."""
    letters: defaultdict[str, str] = defaultdict(str)
    for letter in map(chr, range(_END_OF_CASES)):
        if letter.lower() != letter.upper():
            letters[letter.casefold()] += letter
    return dict(letters)


def _keys(order: str, now: float) -> list[sa.ColumnElement[str] | sa.ColumnElement[float]]:
    match order:
        case "name" | "owner":
            return [sa.func.lower(sa.func.coalesce(_c[order], ""))]
        case "state":
            return [sa.case((_OPEN, _c.state), else_=sa.func.coalesce(_c.outcome, _c.state))]
        case "duration":
            lasted_s = sa.func.coalesce(sa.func.coalesce(_c.ended_at, now) - _c.started_at, -1)
            return [sa.case((_c.state == "queued", -1), else_=lasted_s)]
    return []

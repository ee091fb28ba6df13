import pytest

from gpuloom_scheduler.store_journal import StoreJournal
from gpuloom_store.database import sqlite_url


@pytest.fixture
def store(tmp_path):
    journal = StoreJournal(sqlite_url(tmp_path))
    yield journal
    journal.close()

import os

import pytest

from gpuloom_rpc.errors import InvalidArgumentError, NotFoundError, UnavailableError
from gpuloom_supervisor import logs


def test_logs_reads_only_logs(tmp_path):
    with pytest.raises(InvalidArgumentError, match="not a job's id"):
        logs.show(tmp_path, "../gpuloom", follow=False)
    with pytest.raises(NotFoundError, match="--detach"):
        logs.show(tmp_path, "job-1", follow=False)


def test_a_copy_is_whole_though_the_executor_goes_away_and_loses_what_it_had(tmp_path):
    text, copy, offsets = bytes(range(251)) * 10_000, bytearray(), []

    def append(offset, data):
        offsets.append(offset)
        if len(offsets) == 2:
            copy.clear()
            raise UnavailableError("the executor is restarting")
        if offset <= len(copy):
            copy.extend(data[len(copy) - offset :])
        return len(copy)

    os.write(log := logs.create(tmp_path, "job-1"), text[:-9])
    logs.LogCopy(tmp_path, "job-1", append, lambda: os.write(log, text[-9:])).finish(30)
    assert copy == text

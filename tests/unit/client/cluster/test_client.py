import pytest

from gpuloom import connect, errors
from gpuloom._cluster.discovery import find_cluster, occupy
from gpuloom._cluster.scheduler import Scheduler, user_name
from gpuloom.v1 import common_pb2, scheduler_pb2
from gpuloom_rpc import peers
from gpuloom_scheduler import service as scheduler
from tests.support.clusters import eventually
from tests.support.databases import fresh_database

T4 = common_pb2.DeviceSpec(
    model="T4",
    kind=common_pb2.DEVICE_KIND_GPU,
    compute_units=40,
    clock_mhz=1590,
    fp32_gflops=8100,
    fp64_gflops=250,
    memory_gbps=320,
)


@pytest.fixture
def address():
    """A scheduler that knows of one node with one GPU."""
    node = {"name": "box", "cpu": 8, "memory_mib": 1024, "executor_address": "unix:never-dialled"}
    node["devices"] = [{"spec": T4, "memory_mib": 16000}]
    with scheduler.start(database=fresh_database(), executor_timeout_s=600) as server:
        admin = Scheduler(server.address)
        admin.call(
            admin.stub.RegisterExecutor, scheduler_pb2.RegisterExecutorRequest(executor_id="e", node=node)
        )
        admin.close()
        yield server.address


@pytest.fixture
def client(address):
    with connect(address) as client:
        yield client


def test_a_job_holds_its_share_until_it_is_released(client):
    first, second = client.submit(gpu=0.5, cpu=2, request_id="r1"), client.submit(gpu=0.75)
    assert (first.state, first.node, first.gpus, first.owner) == ("running", "box", [0], user_name())
    assert (second.state, second.node, second.gpus) == ("queued", None, [])
    assert client.jobs() == [first, second]
    assert client.release(first.id).state == "released"
    assert client.job(second.id).state == "running"
    assert [job.id for job in client.jobs()] == [second.id]
    assert [job.id for job in client.jobs(include_ended=True)] == [first.id, second.id]


def test_the_default_owner_is_the_account_whatever_the_environment_says(client, monkeypatch):
    for variable in ("USER", "LOGNAME"):
        monkeypatch.setenv(variable, "someone-else")
    assert client.submit(cpu=1).owner == peers.user_name() != "someone-else"


def test_a_request_id_names_one_job(client):
    assert client.submit(cpu=1, request_id="r1") == client.submit(cpu=1, request_id="r1")
    assert client.submit(cpu=1).id != client.submit(cpu=1).id


def test_a_job_with_a_time_to_live_expires(client):
    assert client.renew(client.submit(cpu=1, ttl_s=600).id).state == "running"
    job = client.submit(cpu=1, ttl_s=0.05)
    eventually(lambda: client.job(job.id).state == "expired")
    with pytest.raises(errors.FailedPreconditionError):
        client.renew(job.id)


def test_jobs_reads_every_page(client):
    ids = [client.submit(cpu=0.001).id for _ in range(1001)]
    assert [job.id for job in client.jobs()] == ids


@pytest.mark.parametrize(
    ("fields", "kind", "cause"),
    [
        ({"gpu": 1.5}, errors.InvalidArgumentError, "gpu"),
        ({"gpu": "half"}, errors.InvalidArgumentError, "gpu cannot be 'half'"),
        ({"memory_mib": -1}, errors.InvalidArgumentError, "memory_mib cannot be -1"),
        ({"cpu": 1, "ttl_s": 0}, errors.InvalidArgumentError, "ttl_s is 0"),
        ({"cpu": 1, "allowed_nodes": "box"}, errors.InvalidArgumentError, r"write \['box'\]"),
        ({"gpu": 2}, errors.FailedPreconditionError, "GPU"),
    ],
)
def test_a_bad_request_raises_one_of_our_own_errors(client, fields, kind, cause):
    with pytest.raises(kind, match=cause):
        client.submit(**fields)


def test_an_unknown_job_is_not_found(client):
    with pytest.raises(errors.NotFoundError):
        client.release("no-such-job")


def test_a_scheduler_that_is_gone_is_named(tmp_path):
    gone = Scheduler(f"unix:{tmp_path}/gone")
    with pytest.raises(errors.UnavailableError, match=f"the cluster at {gone.address} is unavailable"):
        gone.call(gone.stub.ListNodes, scheduler_pb2.ListNodesRequest(), retry_s=0)
    gone.close()


def test_connect_finds_the_cluster_or_says_how_to_name_one(address, monkeypatch):
    with pytest.raises(errors.FailedPreconditionError, match="gpuloom up"):
        connect()
    with pytest.raises(errors.InvalidArgumentError, match="HOST:PORT"):
        connect("nonsense")
    monkeypatch.setenv("GPULOOM_CLUSTER", address)
    with connect() as client:
        assert client.jobs() == []


def test_a_state_folder_names_its_cluster_only_while_it_is_held(tmp_path):
    with occupy(tmp_path) as announce:
        assert find_cluster(state=tmp_path) is None
        announce("unix:here")
        assert find_cluster(state=tmp_path) == "unix:here"
        with pytest.raises(errors.AlreadyExistsError, match="already up at unix:here"), occupy(tmp_path):
            pass
    (tmp_path / "cluster.address").write_text("unix:left-by-a-killed-process")
    assert find_cluster(state=tmp_path) is None

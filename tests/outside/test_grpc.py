"""The gRPC contract, as seen by a client that grpcio-tools generates, and a fleet's corpus as seen by DuckDB."""

import hashlib
import importlib
import subprocess
import sys
import uuid
from types import SimpleNamespace

import duckdb
import grpc
import pytest

CAMPAIGN = """
name = "smoke"

[[measure]]
op = "matmul"
grid = { m = [1, 8, 64], n = [32, 64], k = [32, 64], dtype = ["f32"] }
"""


@pytest.fixture(scope="module")
def v1(repository, tmp_path_factory):
    """Every generated message and stub, by name."""
    out = tmp_path_factory.mktemp("generated")
    files = sorted((repository / "proto/kernelfleet/v1").glob("*.proto"))
    options = [f"-I{repository / 'proto'}", f"--python_out={out}", f"--grpc_python_out={out}"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, *files], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(out)
        modules = [importlib.import_module(f"kernelfleet.v1.{path.stem}") for path in out.glob("kernelfleet/v1/*.py")]
    return SimpleNamespace(**{name: value for module in modules for name, value in vars(module).items()})


@pytest.fixture
def address(bin_dir, tmp_path):
    command = [bin_dir / "kernelfleet", "coordinator", "--listen", "127.0.0.1:0", "--corpus", tmp_path / "corpus"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as coordinator:
        yield coordinator.stdout.readline().strip().removeprefix("listening on http://")
        coordinator.kill()


@pytest.fixture
def channel(address):
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


def query(tmp_path, columns, rest=""):
    files = str(tmp_path / "corpus/samples/**/*.parquet")
    return duckdb.execute(f"SELECT {columns} FROM read_parquet(?) {rest}", [files]).fetchall()


def batch(v1, batch_id, op="matmul", **fields):
    problem = v1.Problem(op=op, dims={"m": 1, "n": 64, "k": 64}, labels={"dtype": "f16"})
    sample = v1.Sample(**{"problem": problem, "device": "h100_sxm", "time_us": 12.5} | fields)
    return v1.ReportBatchRequest(batch_id=batch_id, samples=[sample])


def refusal(call, request):
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    return caught.value.code().name, caught.value.details()


def test_a_batch_is_stored_once_and_never_replaced(v1, channel, tmp_path):
    report, batch_id = v1.AgentServiceStub(channel).ReportBatch, uuid.uuid4().hex
    assert [report(batch(v1, batch_id)).already_stored for _ in range(2)] == [False, True]
    assert refusal(report, batch(v1, batch_id, time_us=13))[0] == "ALREADY_EXISTS"
    assert query(tmp_path, "op, device, status, time_us") == [("matmul", "h100_sxm", "ok", 12.5)]


def test_a_bad_batch_is_refused_with_its_cause_and_leaves_no_trace(v1, channel, tmp_path):
    report, before = v1.AgentServiceStub(channel).ReportBatch, sorted(tmp_path.glob("corpus/**/*.*"))
    for request, cause in [
        (batch(v1, "a", time_us=-1), "sample 1: `time_us` must be a positive number, but is `-1`"),
        (batch(v1, "a", time_us=float("nan")), "`NaN`"),
        (batch(v1, "a", op="matmull"), "unknown op `matmull`"),
        (batch(v1, "a", problem=v1.Problem(op="matmul")), "needs a value for `m`"),
        (batch(v1, "not/a/name"), "not a valid batch id"),
        (v1.ReportBatchRequest(batch_id="a"), "no samples"),
    ]:
        code, details = refusal(report, request)
        assert code == "INVALID_ARGUMENT" and cause in details, details
    assert refusal(report, batch(v1, "a", detail="x" * 2**24))[0] == "OUT_OF_RANGE"
    assert sorted(tmp_path.glob("corpus/**/*.*")) == before


def test_an_agent_in_python_gets_listed_tasks_in_order(v1, channel):
    agent, operator = v1.AgentServiceStub(channel), v1.OperatorServiceStub(channel)
    lease = v1.LeaseWorkRequest(agent_id="a")
    assert refusal(agent.LeaseWork, lease)[0] == "NOT_FOUND"
    op, pack = v1.Op(name="scan", dims=["n"], flops="n", bytes="8 * n"), v1.Pack(name="mine", op="scan")
    agent.Register(v1.RegisterRequest(agent_id="a", unit="u", device=v1.Device(name="gpu"), ops=[op], packs=[pack]))
    chosen = [v1.Candidate(name="tiled", params={"tile": v1.Value(number=8)})]
    tasks = [v1.Task(problem=v1.Problem(op="scan", dims={"n": n}), candidates=chosen) for n in (30, 10, 20)]
    campaign = v1.Campaign(name="listed", measures=[v1.Measure(op="scan", tasks=tasks)])
    campaign_id = operator.SubmitCampaign(v1.SubmitCampaignRequest(campaign=campaign)).status.id

    items = [agent.LeaseWork(lease).item for _ in tasks]
    assert [item.task for item in items] == tasks
    assert not agent.LeaseWork(lease).done
    samples = [v1.Sample(problem=item.task.problem, device="gpu", time_us=1, work_id=item.id) for item in items]
    agent.ReportBatch(v1.ReportBatchRequest(batch_id=uuid.uuid4().hex, samples=samples))
    assert agent.LeaseWork(lease).done
    assert operator.GetCampaign(v1.GetCampaignRequest(id=campaign_id)).status.state == v1.CAMPAIGN_STATE_FINISHED


def test_an_agent_sets_a_refused_batch_aside_and_delivers_the_rest(v1, kernelfleet, address, tmp_path):
    spool = tmp_path / "spool"
    spool.mkdir()
    for request in batch(v1, "bad", time_us=-1), batch(v1, "good"):
        payload = request.SerializeToString()
        header = b"KFSPOOL\n" + (1).to_bytes(4, "little") + hashlib.sha256(payload).digest()
        (spool / f"{request.batch_id}.batch").write_bytes(header + payload)
    kernelfleet("agent", "--coordinator", address, "--backend", "cpu", "--spool", spool, "--until-done")
    assert list(spool.glob("**/*.batch")) == [spool / "set-aside/bad.batch"]
    assert "`time_us` must be a positive number" in (spool / "set-aside/bad.txt").read_text()
    assert query(tmp_path, "time_us") == [(12.5,)]


def test_duckdb_sees_each_sample_of_real_agents_once(kernelfleet, bin_dir, address, tmp_path):
    (tmp_path / "smoke.toml").write_text(CAMPAIGN)
    kernelfleet("campaign", "submit", "smoke.toml", "--coordinator", address)
    options = ["--coordinator", address, "--backend", "cpu", "--until-done", "--spool"]
    with subprocess.Popen([bin_dir / "kernelfleet-agent", *options, tmp_path / "slim"]) as slim:
        kernelfleet("agent", *options, "full")
    assert slim.returncode == 0
    counts = "count(*), count(DISTINCT sample_id), count(DISTINCT (dims, candidate)), count(DISTINCT dims)"
    [(rows, ids, pairs, problems)] = query(tmp_path, counts)
    assert rows == ids == pairs > problems == 12
    assert query(tmp_path, "DISTINCT status, campaign") == [("ok", "smoke")]

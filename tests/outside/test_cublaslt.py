"""The cuBLASLt pack, on a stand-in that multiplies column-major matrices as cuBLASLt's manual says."""

import json
import shutil

import pytest


@pytest.fixture
def bench(kernelfleet, on_stand_in, tmp_path):
    """Times cuBLASLt's candidates. Gives their rows, and the distinct calls that reached the library."""

    def run(*args, status=0, **variables):
        log = tmp_path / "log"
        log.write_text("")
        options = ["--backend", "cuda", "--candidate", "cublaslt", "--quick", "--json"]
        env = on_stand_in(STAND_IN_LOG=log, **variables)
        done = kernelfleet("bench", "matmul", "m=3", "n=5", "k=7", *args, *options, status=status, env=env)
        return json.loads(done.stdout), {line for line in log.read_text().splitlines() if line.startswith("cublaslt")}

    return run


def test_every_rank_is_right_in_each_dtype_and_layout(check_pack):
    assert len(check_pack("cublaslt_matmul")) == 16


@pytest.mark.parametrize("math", ["strict", "tf32"])
def test_only_a_tf32_problem_may_use_tf32_and_a_missing_rank_takes_the_last(bench, math):
    rows, calls = bench("dtype=f32", f"math={math}", STAND_IN_HEURISTICS=2)
    assert [row["status"] for row in rows] == ["ok"] * 4
    assert calls == {f"cublaslt 0 {math}", f"cublaslt 1 {math}"}
    assert all("cublaslt=12.3.4" in row["stack"] for row in rows)


def test_a_graph_captures_it(bench):
    rows, _ = bench("dtype=f16", "--method", "graph")
    assert [(row["status"], row["method"]) for row in rows] == [("ok", "graph")] * 4


def test_a_problem_with_no_heuristic_is_a_launch_error(bench):
    rows, calls = bench("dtype=f16", STAND_IN_HEURISTICS=0, status=1)
    assert [(row["status"], row["detail"]) for row in rows] == [("launch_error", "CUBLAS_STATUS_NOT_SUPPORTED")] * 4
    assert calls == set()


@pytest.mark.parametrize(("driver", "library", "offered"), [(13, 13, True), (13, 12, True), (12, 13, False)])
def test_the_pack_is_offered_only_with_a_library_that_the_driver_can_run(
    kernelfleet, on_stand_in, stand_in, tmp_path, driver, library, offered
):
    for name in ["libcuda.so", "libnvrtc.so.12"]:
        (tmp_path / name).symlink_to(stand_in / name)
    shutil.copy(stand_in / "libcublasLt.so.12", tmp_path / f"libcublasLt.so.{library}")
    env = on_stand_in(LD_LIBRARY_PATH=tmp_path, STAND_IN_CUDA_VERSION=1000 * driver)
    problem = ["m=2", "n=2", "k=2", "dtype=f32", "--candidate", "cuda_naive", "--candidate", "rank=0"]
    rows = json.loads(kernelfleet("bench", "matmul", *problem, "--backend", "cuda", "--json", env=env).stdout)
    assert sorted(row["candidate"] for row in rows) == ["cublaslt_f32:rank=0"] * offered + ["cuda_naive"]

"""The launch example, on the CPU and on the stand-in driver, and the composites on the stand-in."""

import subprocess

import pytest


@pytest.fixture
def launch(bin_dir, kernelfleet, tmp_path):
    """Runs the example with weights in which one candidate always wins."""

    def run(winner, loser, *args, env=None):
        sizes = [(m, n) for m in (1, 2, 4, 8, 16) for n in (64, 128, 256, 512)]
        rows = [f"any,{m},{n},300,f32,{it},{m * n * slow}" for m, n in sizes for it, slow in [(winner, 1), (loser, 2)]]
        (tmp_path / "times.csv").write_text("\n".join(["device,m,n,k,dtype,candidate,time_us", *rows]))
        kernelfleet("import", "times.csv", "--op", "matmul", "--corpus", "corpus")
        kernelfleet("train", "--corpus", "corpus", "--out", "weights")
        command = [bin_dir / "examples/launch", "weights", *args]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)

    return run


def test_the_example_launches_its_pick_on_the_cpu(launch):
    done = launch("cpu_skinny", "cpu_gemm")
    assert done.stdout.startswith("cpu_skinny on ") and "all 1000 elements are right" in done.stdout, done.stderr


@pytest.mark.parametrize("winner", ["cuda_tiled:block_k=8:block_m=16:block_n=32", "cublaslt_f32:rank=0"])
def test_the_example_launches_its_pick_on_the_callers_stream(launch, on_stand_in, winner):
    done = launch(winner, "cuda_naive", "cuda", env=on_stand_in())
    assert done.stdout.startswith(f"{winner} on ") and "all 1000 elements are right" in done.stdout, done.stderr


def test_composites_agree_with_their_references(check_pack):
    rows = check_pack("lora_forward", "qkv", "o_proj", "ffn", "layer", "train_step")
    assert len(rows) == 18 and all(row["status"] == "ok" for row in rows)

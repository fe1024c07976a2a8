"""What a tuner exports goes back into kernelfleet."""

import csv
import json
import subprocess

DIMS = ["m", "n", "k"]


def test_observations_import_and_become_measured_winners(kf, selector, kernelfleet, weights, tmp_path):
    def time_us(kernel):
        return 1.125 * kernel.params["block_m"] + kernel.params["num_warps"] if kernel.name == "tiled" else None

    stack = '=driver, "2"'
    tuner = selector.tuner(kf.Query("matmul", dtype="f32", stack=stack), DIMS, tolerance=0)
    winner = tuner.measure(time_us, 3, 96, 96)
    (tmp_path / "seen.csv").write_text(tuner.observations_csv())

    kernelfleet("import", weights.parent / "times.csv", "--corpus=corpus", "--op=matmul")
    assert "warning" not in kernelfleet("import", "seen.csv", "--corpus=corpus", "--op=matmul").stderr
    kernelfleet("train", "--corpus=corpus", "--out=new.safetensors")
    retrained = kf.Selector.load(tmp_path / "new.safetensors")
    assert retrained.kernels("matmul") == selector.kernels("matmul")
    picker = retrained.picker(kf.Query("matmul", dtype="f32", stack=stack, revisions=["r1"], strict=True), DIMS)
    pick = picker.predict(3, 96, 96)
    assert (pick.kernel, pick.basis, round(pick.time_us, 3)) == (winner, "measured", time_us(winner))
    assert "Ruled out: gemv failed on this problem." in picker.explain(3, 96, 96)


def test_the_examples_misses_are_a_shapes_table(kernelfleet, bin_dir, weights, tmp_path):
    command = [bin_dir / "examples/learn", weights, tmp_path / "cache", "matmul", "dtype=f32", "m=1", "n=96", "k=64"]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2))
    assert "times as long" in first.stderr and "the winner is" in second.stderr
    (miss,) = csv.DictReader(first.stdout.splitlines())
    assert (miss["n"], miss["count"]) == ("96", "102")

    (tmp_path / "misses.csv").write_text(first.stdout)
    timed = kernelfleet("bench", "matmul", "--backend=cpu", "--shapes=misses.csv", "--budget-us=1000", "--json")
    assert any(row["status"] == "ok" and row["flops"] == 2 * 96 * 64 for row in json.loads(timed.stdout))

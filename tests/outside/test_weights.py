"""A weight file opens in Python's safetensors, and in a program that embeds the selector."""

import json
import subprocess

import numpy as np
import pytest
import safetensors
import safetensors.numpy


@pytest.fixture
def weights(kernelfleet, tmp_path):
    """`gemv` wins below m = 8, and `tiled` above."""
    rows = ["device,m,n,k,dtype,candidate,time_us"]
    for m in [2**power for power in range(10)]:
        for n in [128, 256, 512, 1024]:
            for k in [128, 512, 2048]:
                work = m * n * k / 2**18
                rows += [f"g,{m},{n},{k},f32,gemv,{1 + 2 * work}", f"g,{m},{n},{k},f32,tiled,{13 + work / 2}"]
    (tmp_path / "times.csv").write_text("\n".join(rows))
    kernelfleet("import", "times.csv", "--corpus", "corpus", "--op", "matmul")
    kernelfleet("train", "--corpus", "corpus", "--out", "weights.safetensors", "--seed", 5)
    return tmp_path / "weights.safetensors"


def test_safetensors_reads_every_tensor_and_one_manifest(kernelfleet, weights):
    with safetensors.safe_open(weights, framework="numpy") as file:
        metadata = file.metadata()
    assert list(metadata) == ["kernelfleet"]
    manifest = json.loads(metadata["kernelfleet"])
    assert manifest == json.loads(kernelfleet("weights", "inspect", weights, "--json").stdout)
    assert (manifest["format_version"], manifest["provenance"]["seed"]) == (1, 5)
    [op] = manifest["ops"]
    assert op["definition"]["name"] == "matmul"
    assert [candidate["name"] for candidate in op["candidates"]] == ["gemv", "tiled"]

    header_bytes = 8 + int.from_bytes(weights.read_bytes()[:8], "little")
    tensor_bytes = sum(tensor.nbytes for tensor in safetensors.numpy.load_file(weights).values())
    assert 0 < tensor_bytes == weights.stat().st_size - header_bytes


def test_another_programs_safetensors_file_is_refused(kernelfleet, tmp_path):
    safetensors.numpy.save_file({"embedding": np.ones(4, np.float32)}, tmp_path / "model.safetensors")
    assert "not a kernelfleet weight file" in kernelfleet("weights", "verify", "model.safetensors", status=2).stderr


def test_the_selectors_example_picks_the_measured_winners(bin_dir, weights):
    done = subprocess.run([bin_dir / "examples/pick", weights], capture_output=True, text=True, check=True)
    picks = [line.split(" us")[0] for line in done.stdout.splitlines()]
    assert picks == ["m=1: gemv, 3.0", "m=16: tiled, 21.0", "m=256: tiled, 141.0"]

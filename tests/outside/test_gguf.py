"""The GGUF kernels, for CUDA under the stand-in and for the CPU, against the `gguf` package's dequantisation."""

import json
import subprocess

import gguf
import numpy as np
import pytest
from raw_launch import Product

# Where each format keeps its f16 scales, which alone cannot be random bits.
SCALE_OFFSETS = {"q4_0": [0], "q8_0": [0], "q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208]}
# Odd, so that lines and matrices start at every alignment that a format can have.
BLOCKS, LINES, BATCH = 3, 11, 3


@pytest.fixture(params=SCALE_OFFSETS)
def weights(request):
    """A format's name, random blocks of it, and the numbers that `gguf` reads from them."""
    kind = gguf.GGMLQuantizationType[request.param.upper()]
    random = np.random.default_rng(1)
    blocks = random.integers(0, 256, (BATCH, LINES, BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    for offset in SCALE_OFFSETS[request.param]:
        scales = random.uniform(-0.01, 0.01, (BATCH, LINES, BLOCKS, 1)).astype(np.float16)
        blocks[..., offset : offset + 2] = scales.view(np.uint8)
    stored = blocks.reshape(BATCH, LINES, -1)
    return request.param, stored, gguf.dequantize(stored, kind).astype(np.float64)


@pytest.fixture
def product(stand_in, repository, weights, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    name, stored, _ = weights

    def make(a):
        batch, m, k = a.shape
        dims = {"batch": batch, "m": m, "n": LINES, "k": k}
        labels = {"dtype": "f32", "weight_dtype": name, "layout": "nt"}
        return Product(stand_in, repository / "kernels/packs/cuda_gguf_gemv", a, stored[:batch], dims, labels)

    return make


def test_every_cuda_candidate_passes_the_packs_checks(check_pack):
    assert {row["status"] for row in check_pack("cuda_gguf_gemv")} == {"ok"}


def test_the_cuda_reference_reads_each_weight_as_gguf_does(product, weights):
    numbers = weights[2][0]
    identity = np.eye(numbers.shape[1], dtype=np.float32)[None]
    assert np.array_equal(product(identity).reference()[0], numbers.T)


def test_every_cuda_candidate_multiplies_by_ggufs_weights(product, weights):
    numbers, seen = weights[2], set()
    for m in (2, 32):
        a = np.random.default_rng(m).uniform(-1, 1, (BATCH, m, numbers.shape[2])).astype(np.float32)
        expected = a @ numbers.transpose(0, 2, 1)
        for name, found in product(a).candidates().items():
            np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * expected.std(), err_msg=name)
            seen.add(name)
    assert len(seen) == 10


def test_every_cpu_candidate_multiplies_by_ggufs_weights(bin_dir, tmp_path, weights):
    name, stored, numbers = weights
    numbers = numbers.reshape(BATCH * LINES, -1)
    a = np.random.default_rng(1).uniform(-1, 1, (9, numbers.shape[1])).astype(np.float32)
    a.tofile(tmp_path / "a")
    stored.tofile(tmp_path / "b")
    command = [bin_dir / "examples/gguf_product", name, *map(str, (len(a), *numbers.shape)), "a", "b"]
    lines = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    assert len(lines) >= 2
    expected = (a @ numbers.T).ravel()
    for candidate, found in (line.split(" ", 1) for line in lines):
        np.testing.assert_allclose(json.loads(found), expected, rtol=0, atol=2e-5 * expected.std(), err_msg=candidate)

"""The CUDA packs other than matmul's, on the stand-in: against their references, and against numpy.

`pack check` draws tame inputs. The cases here add what real models give: masks, huge logits and ignored targets.
"""

import json

import numpy as np
import pytest
from pack_runner import run_pack
from raw_launch import decode, encode

OPS = [
    "add",
    "swiglu",
    "adamw",
    "rope",
    "rms_norm",
    "softmax",
    "cross_entropy",
    "attention_decode",
    "attention_prefill",
]
# A share of |expected| + the root mean square of its row: about one unit in the last place of a 16-bit result.
TOLERANCE = {"f32": 2e-5, "f16": 2**-10, "bf16": 2**-7}
# With these, each kernel of an op over rows runs at least once, and the last has rows that start off a boundary.
ROWS = [("f16", 104), ("f32", 4104), ("bf16", 12291)]


@pytest.mark.parametrize("op", OPS)
def test_every_candidate_agrees_with_its_reference(check_pack, op):
    assert {row["status"] for row in check_pack(f"cuda_{op}")} == {"ok"}


def test_a_softmax_whose_results_are_subnormal_in_f16_may_round_either_way(kernelfleet, on_stand_in, tmp_path):
    (tmp_path / "shapes.csv").write_text("rows,cols,dtype\n2,262144,f16\n")
    options = ["--shapes", "shapes.csv", "--backend", "cuda", "--json"]
    rows = json.loads(kernelfleet("pack", "check", "cuda_softmax", *options, env=on_stand_in()).stdout)
    assert {row["status"] for row in rows if "online" in row["candidate"]} == {"ok"}


@pytest.fixture
def normal():
    """Draws values that `dtype` holds exactly."""
    random = np.random.default_rng(1)
    return lambda dtype, *shape, scale=1, mean=0: decode(encode(random.normal(mean, scale, shape), dtype), dtype)


@pytest.fixture
def agree(stand_in, monkeypatch):
    """Checks that the reference, and each candidate that can run, turn `inputs` into `expected`."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def check(op, problem, inputs, expected, in_f32=(), **scalars):
        results = run_pack(stand_in, f"cuda_{op}", problem, inputs, scalars)
        assert len(results) > 1
        for name, buffers in results.items():
            for buffer, wanted in expected.items():
                found, is_finite = buffers[buffer].reshape(wanted.shape), np.isfinite(wanted)
                assert np.array_equal(found[~is_finite], wanted[~is_finite]), f"{name}: {buffer}"
                found, wanted = np.where(is_finite, found, 0), np.where(is_finite, wanted, 0)
                size = abs(wanted) + np.sqrt(np.mean(wanted**2, -1, keepdims=True))
                tolerance = TOLERANCE["f32" if buffer in in_f32 else problem["dtype"]]
                assert np.max(abs(found - wanted) - tolerance * size) <= 0, f"{name}: {buffer}"

    return check


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def attention(q, k, v, is_visible):
    """q is [batch, queries, heads, head_dim], and k and v are [batch, keys, kv_heads, head_dim]."""
    k, v = (np.repeat(cached, q.shape[2] // cached.shape[2], axis=2) for cached in (k, v))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[3])
    return np.einsum("bhqk,bkhd->bqhd", np.exp(log_softmax(np.where(is_visible, scores, -np.inf))), v)


def hard_logits(normal, dtype, cols):
    """Rows that are ordinary, that overflow `exp`, that underflow it, and that are masked but for their end."""
    rows = np.stack([normal(dtype, cols, scale=3, mean=mean) for mean in (0, 300, -300, 0)])
    rows[3, :-5] = -np.inf
    return rows


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_add(agree, normal, dtype):
    x, residual = normal(dtype, 1003), normal(dtype, 1003)
    agree("add", {"elements": 1003, "dtype": dtype}, {"x": x, "residual": residual}, {"y": x + residual})


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_swiglu_with_gates_that_overflow_exp(agree, normal, dtype):
    gate, up = normal(dtype, 2, 501, scale=np.array([[2], [100]])), normal(dtype, 2, 501)
    expected = gate * (1 + np.tanh(gate / 2)) / 2 * up
    agree("swiglu", {"tokens": 2, "ffn": 501, "dtype": dtype}, {"gate": gate, "up": up}, {"y": expected})


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_adamw_with_the_callers_scalars(agree, normal, dtype):
    param, grad, m, v = normal(dtype, 1003), normal(dtype, 1003), normal("f32", 1003), abs(normal("f32", 1003))
    grad[:9] = m[:9] = v[:9] = 0  # weights that no token has touched
    lr, beta1, beta2, epsilon, decay, step = 0.25, 0.75, 0.875, 0.125, 0.5, 3
    new_m, new_v = beta1 * m + (1 - beta1) * grad, beta2 * v + (1 - beta2) * grad**2
    corrections = {"correction1": 1 - beta1**step, "correction2": 1 - beta2**step}
    update = new_m / (1 - beta1**step) / (np.sqrt(new_v / (1 - beta2**step)) + epsilon)
    inputs = {"param": param, "grad": grad, "m": m, "v": v}
    expected = {"param": param * (1 - lr * decay) - lr * update, "m": new_m, "v": new_v}
    scalars = {"lr": lr, "beta1": beta1, "beta2": beta2, "epsilon": epsilon, "weight_decay": decay} | corrections
    agree("adamw", {"elements": 1003, "dtype": dtype}, inputs, expected, in_f32=["m", "v"], **scalars)


@pytest.mark.parametrize(("dtype", "head_dim"), [("f32", 22), ("f16", 64)])
def test_rope_is_a_complex_rotation(agree, normal, dtype, head_dim):
    half = head_dim // 2
    turns = np.exp(1j * np.arange(5)[:, None] * 10000 ** (-np.arange(half) / half))
    q, k = normal(dtype, 5, 3, head_dim), normal(dtype, 5, 2, head_dim)

    def halves(z):
        return np.concatenate([z.real, z.imag], -1)

    q_out, k_out = (halves((x[..., :half] + 1j * x[..., half:]) * turns[:, None]) for x in (q, k))
    problem = {"tokens": 5, "heads": 3, "kv_heads": 2, "head_dim": head_dim, "dtype": dtype}
    agree("rope", problem, {"q": q, "k": k, "cos_sin": halves(turns)}, {"q_out": q_out, "k_out": k_out})


@pytest.mark.parametrize(("dtype", "hidden"), ROWS)
def test_rms_norm_of_rows_from_zero_to_huge(agree, normal, dtype, hidden):
    x, weight = normal(dtype, 4, hidden, scale=np.array([[1], [0], [0.003], [5000]])), normal(dtype, hidden)
    expected = x * weight / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5)
    agree("rms_norm", {"tokens": 4, "hidden": hidden, "dtype": dtype}, {"x": x, "weight": weight}, {"y": expected})


@pytest.mark.parametrize(("dtype", "cols"), ROWS)
def test_softmax_of_huge_and_masked_rows(agree, normal, dtype, cols):
    x = hard_logits(normal, dtype, cols)
    agree("softmax", {"rows": 4, "cols": cols, "dtype": dtype}, {"x": x}, {"y": np.exp(log_softmax(x))})


@pytest.mark.parametrize(("dtype", "vocab"), ROWS)
@pytest.mark.parametrize("is_inside", [True, False])
def test_cross_entropy(agree, normal, dtype, vocab, is_inside):
    logits = hard_logits(normal, dtype, vocab)
    targets = np.array([vocab // 2, 0, 9, vocab - 1] if is_inside else [-100, vocab, -(2**31), vocab - 1])
    is_target, logs = np.arange(vocab) == targets[:, None], log_softmax(logits)
    expected = {"loss": -np.max(logs, -1, where=is_target, initial=-np.inf), "grad": np.exp(logs) - is_target}
    problem = {"tokens": 4, "vocab": vocab, "dtype": dtype}
    agree("cross_entropy", problem, {"logits": logits, "targets": targets}, expected, in_f32=["loss"])


@pytest.mark.parametrize(
    ("op", "context", "head_dim", "dtype", "kv_dtype", "q_scale"),
    [
        ("attention_decode", 150, 64, "f16", "f16", 2),
        ("attention_decode", 70, 128, "bf16", "bf16", 100),
        ("attention_decode", 70, 259, "f32", "bf16", 2),
        ("attention_prefill", 70, 64, "f16", "f16", 2),
        ("attention_prefill", 70, 128, "bf16", "bf16", 100),
        ("attention_prefill", 9, 259, "f32", "bf16", 2),
    ],
)
def test_attention(agree, normal, op, context, head_dim, dtype, kv_dtype, q_scale):
    is_visible = np.tri(context, dtype=bool) if op == "attention_prefill" else np.ones((1, context), bool)
    q = normal(dtype, 2, len(is_visible), 4, head_dim, scale=q_scale)
    k, v = normal(kv_dtype, 2, 2, context, 2, head_dim)
    dims = {"batch": 2, "context": context, "heads": 4, "kv_heads": 2, "head_dim": head_dim}
    problem = dims | {"dtype": dtype, "kv_dtype": kv_dtype}
    agree(op, problem, {"q": q, "k": k, "v": v}, {"out": attention(q, k, v, is_visible)})

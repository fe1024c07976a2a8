"""`weights export --format trueno`, read by the real trueno crate through the package in tests/trueno."""

import itertools
import json
import os
import subprocess
from pathlib import Path
from statistics import mean

import pytest
from trueno_export import question, write_table

CONFIG = {
    "model_type": "llama",
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
}
SPECS = {"tflops_f16": 300, "sm_count": 108, "l2_mb": 40}
DEVICES = {"a100_sxm": SPECS | {"memory_gb_per_s": 2039}, "h100_sxm": SPECS | {"memory_gb_per_s": 3350}}
EXPORT = ["weights", "export", "builtin", "--format", "trueno", "--out", "tuner.apr", "--json"]


@pytest.fixture(scope="module")
def check(repository, bin_dir):
    """KERNELFLEET_TRUENO_CHECK may name the program, if it is already built."""
    if built := os.environ.get("KERNELFLEET_TRUENO_CHECK"):
        return Path(built)
    manifest, target = repository / "tests/trueno/Cargo.toml", bin_dir.parent / "trueno"
    subprocess.run(["cargo", "build", "--locked", "--manifest-path", manifest, "--target-dir", target], check=True)
    return target / "debug/kernelfleet-trueno-check"


def ask(check, file, questions):
    done = subprocess.run([check, file], input=json.dumps(questions), capture_output=True, text=True, check=False)
    return json.loads(done.stdout) if done.returncode == 0 else done.stderr


def test_trueno_errs_by_just_what_the_export_reports(kernelfleet, check, tmp_path):
    """Made-up times, over every feature that gets a weight, and beyond trueno's limits on bandwidth and rate."""
    configs = {"small": CONFIG, "large": CONFIG | {"num_hidden_layers": 80}}
    for name, config in configs.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(config))
    rows, questions, rates = [], [], []
    quants = {"f16": ("F16", 2), "q4_k": ("Q4K", 0.7), "q8_0": ("Q8_0", 1.1)}
    for model, device, dtype, batch, tokens in itertools.product(configs, DEVICES, quants, [1, 4, 64], [64, 1024]):
        row = {"device": device, "runtime": "mine", "model": model, "weight_dtype": dtype, "batch": batch}
        row |= {"prompt_tokens": 3 * tokens, "new_tokens": tokens}
        asked = question(row, configs[model], DEVICES[device]) | {"quant": quants[dtype][0]}
        step_s = 0.001 + (asked["params_b"] * quants[dtype][1] + batch * tokens * 3e-4) / asked["gb_per_s"]
        rows.append(row | {"time_s": tokens * step_s})
        questions.append(asked)
        rates.append(batch / step_s)
    done = kernelfleet(*EXPORT, "--input", write_table(tmp_path / "times.csv", rows), "--models", ".")
    report = json.loads(done.stdout)
    assert report["estimates"] is None and "no estimates are added for mine" in done.stderr
    assert report["samples"]["rows"] == len(rows) and 0 < report["samples"]["at_roofline"] < 100

    def mape(answer):
        return mean(100 * abs(ours / rate - 1) for ours, rate in zip(answer["tokens_per_s"], rates, strict=True))

    answer = ask(check, tmp_path / "tuner.apr", questions)
    assert answer["is_current"]
    assert [mape(answer), 100 * answer["mape"]] == pytest.approx([report["samples"]["mape"]] * 2, abs=0.01)
    assert mape(answer) < mape(ask(check, "pretrained", questions))

    # trueno's extractor fills these in otherwise, or leaves them out.
    unsure = {
        "efficiency": 0.7,
        "cuda_graphs": True,
        "kernel": "BatchedQ4K",
        "tflops": 19.5,
        "sm_count": 128,
        "vocab": 1,
    }
    assert ask(check, tmp_path / "tuner.apr", [asked | unsure for asked in questions]) == answer


def test_estimates_alone_give_a_file_that_follows_them(kernelfleet, check, tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(CONFIG))
    scope = ["--model", "model.json", "--device", "h100_sxm"]
    row = {"batch": 16, "prompt_tokens": 256, "new_tokens": 256}
    kernelfleet(*EXPORT, *scope, "--runtime", "none", "--batch", 16, "--seq-len", "512,2048")
    options = [f"--{name.replace('_', '-')}={count}" for name, count in row.items()]
    total_s = json.loads(kernelfleet("estimate", "builtin", *scope, *options, "--json").stdout)["total_s"]
    answer = ask(check, tmp_path / "tuner.apr", [question(row, CONFIG, DEVICES["h100_sxm"])])
    assert answer["tokens_per_s"] == pytest.approx([16 * 256 / total_s], rel=1e-3)


def test_the_default_export_is_reproducible_and_under_its_checksum(kernelfleet, check, tmp_path):
    file = tmp_path / "tuner.apr"
    scope = kernelfleet(*EXPORT).stderr
    assert "h100_sxm" in scope and "b200_sxm" not in scope
    first = file.read_bytes()
    kernelfleet(*EXPORT)
    assert file.read_bytes() == first and ask(check, file, [])["is_current"]
    weights = json.loads(first[8:-4])["throughput"]["weights"]
    assert (len(weights), weights[1 + 41]) == (43, 0)
    file.write_bytes(first.replace(b"1.0.0", b"1.0.1"))
    assert "CRC32" in ask(check, file, [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--device", "a40", "--weight-dtype", "f32", "--seq-len", "4000000"], "nothing to fit: 13b does not fit"),
        (["--runtime", "absent"], "no runtime `absent`"),
        (["--batch", "128"], "1..=64"),
        (["--op", "matmul"], "--op"),
        (["--models", "."], "--input or --corpus"),
    ],
)
def test_a_refused_export_keeps_the_old_file(kernelfleet, tmp_path, options, cause):
    (tmp_path / "tuner.apr").write_text("old")
    assert cause in kernelfleet(*EXPORT, *options, status=2).stderr
    assert (tmp_path / "tuner.apr").read_text() == "old"

"""`bench`, `doctor`, `run` and `calibrate --measure` on the stand-in driver, whose times must never pass as real."""

import json

BENCH = ["bench", "matmul", "--backend", "cuda", "m=3", "n=8", "k=8", "dtype=f32", "--candidate", "cuda_naive"]


def test_bench_shows_no_simulated_time(kernelfleet, on_stand_in):
    [line] = json.loads(kernelfleet(*BENCH, "--json", env=on_stand_in()).stdout)
    assert (line["status"], line["simulated"]) == ("ok", True) and line["simulated_us"] > 0
    assert {line[key] for key in ("time_us", "mean_us", "tflops", "gb_per_s", "roofline_share")} == {None}

    graded = kernelfleet(*BENCH, "--budget-us", "1e9", status=1, env=on_stand_in())
    assert "cuda_naive" in graded.stdout and "median" not in graded.stdout and "grade" not in graded.stdout
    assert "stand-in" in graded.stderr


def test_doctor_finds_the_gpu(kernelfleet, on_stand_in):
    checks = json.loads(kernelfleet("doctor", "--backend", "cuda", "--json", env=on_stand_in()).stdout)
    assert {"driver", "gpu", "nvrtc", "nvml", "cache"} <= {it["check"] for it in checks if it["status"] == "ok"}


def test_nothing_learns_from_simulated_times_unless_told_to(kernelfleet, on_stand_in, tmp_path):
    refused = kernelfleet("calibrate", "builtin", "--measure", "--out", "w", status=1, env=on_stand_in())
    assert "stand-in" in refused.stderr and not (tmp_path / "w").exists()

    (tmp_path / "shapes.csv").write_text("elements,dtype\n5,f32\n")
    run = ["run", "--backend", "cuda", "--op", "add", "--shapes", "shapes.csv"]
    assert "--allow-flag simulated" in kernelfleet(*run, status=2, env=on_stand_in()).stderr
    assert not (tmp_path / "kernelfleet-out/weights.safetensors").exists()
    kernelfleet(*run, "--allow-flag", "simulated", env=on_stand_in())
    assert (tmp_path / "kernelfleet-out/weights.safetensors").exists()

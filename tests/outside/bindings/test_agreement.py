"""Rust, C and Python give the same answers, bit for bit."""

import os
import random
import struct
import subprocess
import sys
from functools import partial


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout.splitlines()


def number(kernel):
    block = kernel.params.get("block_m", 0)
    return block + kernel.params.get("num_warps", 0) if block < 128 else None


def time_us(kernel, m):
    return 20 + (kernel * 7 + m) % 13 if kernel != 18 or m % 2 == 0 else None


def shown(pick):
    times = [struct.pack(">d", time).hex() for time in (pick.time_us, *pick.interval_us)]
    return f"{pick.kernel} {pick.basis} {' '.join(times)}"


def python_answers(kf, selector, problems):
    """bindings/c/examples/answers.rs, in Python."""
    asked = kf.Query("matmul", dtype="f32"), ["m", "n", "k"], number
    picker = selector.picker(*asked)
    options = {"capacity": 100, "max_timings": 3, "tolerance": 0.001, "max_slowdown": 3}
    tuner = selector.tuner(*asked, seed=7, exploration="thompson", **options)
    for m, n, k in problems:
        try:
            yield f"pick {picker.pick(k=k, n=n, m=m)}"
        except kf.SelectError as error:
            yield f"error {error}"
            continue
        yield from map(shown, [picker.predict(m, n, k), *picker.top(3, m, n, k=k)])
        yield from picker.explain(m, n, k)
        tried = tuner.explore(m, n, k)
        if time := time_us(tried, m):
            tuner.observe(tried, time, m, n, k)
        winner = tuner.measure(partial(time_us, m=m), m, n, k)
        yield f"tuned {tried} {winner} {tuner.pick(m, n, k)}"
        yield shown(tuner.predict(m, n, k))
        yield from map(str, tuner.notices())
    yield from tuner.misses_csv().splitlines()


def test_pickers_and_tuners_agree_on_a_thousand_problems(kf, selector, weights, library_dir, compile_c):
    chance = random.Random(1)
    problems = [[int(2 ** chance.uniform(low, 11)) for low in (0, 6, 6)] for _ in range(800)]
    problems += [[2**power, 512, 512] for power in range(10)] * 20 + [[-1, 512, 512]]
    chance.shuffle(problems)
    lines = "".join(f"{m} {n} {k}\n" for m, n, k in problems)

    rust = output(library_dir / "examples/answers", weights, input=lines)
    assert output(compile_c("tests/outside/bindings/answers.c"), weights, input=lines) == rust
    assert list(python_answers(kf, selector, problems)) == rust

    assert len({line for line in rust if line.startswith("pick ")}) >= 3
    assert {"measured", "in_range", "extrapolated", "error"} <= {word for line in rust for word in line.split()[:2]}


def test_the_three_examples_print_the_same(repository, bin_dir, site, weights, compile_c):
    rust = output(bin_dir / "examples/pick", weights)
    assert [line.split(",")[0] for line in rust] == ["m=1: gemv", "m=16: tiled", "m=256: tiled"]
    assert output(compile_c("bindings/c/examples/pick.c"), weights) == rust
    example = repository / "bindings/python/examples/pick.py"
    assert output(sys.executable, example, weights, env=os.environ | {"PYTHONPATH": str(site)}) == rust

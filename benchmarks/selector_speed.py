#!/usr/bin/env python3
"""Times a picker's first pick beside LightGBM's C API, and among 2,000 candidates. Exits 1 on a missed target.

    pip install duckdb numpy lightgbm
    cargo build --release -p kernelfleet && cargo build --release -p kernelfleet-selector --example first_picks
    benchmarks/selector_speed.py DATA --bin target/release/kernelfleet --picks target/release/examples/first_picks

Both sides learn from train.parquet and answer the problems of test.parquet that it lacks, on one thread. They take
turns on each device and set of labels, and each keeps its quickest round. LightGBM's is processor time, so a busy machine
favours it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from selector_peer import Floats, Peer

LEAST_SPEED_UP = 3
WIDE_CANDIDATES = 2000
MOST_WIDE_US = 1000
MOST_WIDE_RATIO = 1.01
ROUNDS = 3
MOST_PROBLEMS = 3000

Json = dict[str, Any]


class Picks:
    """The `first_picks` example, running on one weight file."""

    def __init__(self, program: Path, weights: Path) -> None:
        self.child = subprocess.Popen([program, weights], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(self, job: Json) -> Json:
        assert self.child.stdin and self.child.stdout
        print(json.dumps(job), file=self.child.stdin, flush=True)
        answer: Json = json.loads(self.child.stdout.readline() or sys.exit("first_picks failed"))
        return answer


def trained(args: argparse.Namespace, name: str, table: Path) -> Picks:
    weights = args.weights / f"{name}.safetensors"
    if not weights.exists():
        with tempfile.TemporaryDirectory() as corpus:
            specs = ["--op", args.data / name / "op.toml", "--devices", args.data / "devices.csv"]
            for command in (["import", table, *specs], ["train", "--out", weights]):
                subprocess.run([args.bin, *command, "--corpus", corpus], stdout=sys.stderr, check=True)
    return Picks(args.picks, weights)


def jobs(folder: Path, op: Json, listed: bool) -> list[Json]:
    """An even sample of the unmeasured problems. With `listed`, each offers only the candidates that it has rows for."""
    key = ", ".join(f'"{column}"' for column in ["device", *op["labels"], *op["dims"]])
    query = f"""
        SELECT list_sort(list(DISTINCT test.candidate)), {key}
        FROM read_parquet($test) AS test ANTI JOIN read_parquet($train) AS train USING ({key})
        GROUP BY {key} ORDER BY {key}
    """
    rows = duckdb.execute(query, {part: str(folder / f"{part}.parquet") for part in ("train", "test")}).fetchall()
    groups = defaultdict(list)
    for candidates, device, *values in rows[:: -(-len(rows) // MOST_PROBLEMS)]:
        labels, dims = values[: len(op["labels"])], values[len(op["labels"]) :]
        groups[device, tuple(labels), tuple(candidates) if listed else None].append(dims)
    return [
        {"device": device, "labels": dict(zip(op["labels"], labels, strict=True)), "only": only, "problems": problems}
        for (device, labels, only), problems in groups.items()
    ]


def quickest(rounds: list[Json], figure: str) -> Floats:
    return np.atleast_1d(np.min([answer[figure] for answer in rounds], axis=0))


def race(args: argparse.Namespace, name: str) -> bool:
    folder = args.data / name
    op = tomllib.loads((folder / "op.toml").read_text())
    picks, peer = trained(args, name, folder / "train.parquet"), Peer(op, folder, args.data / "devices.csv")
    met = True
    for listed in (False, True):
        totals: dict[str, float] = defaultdict(float)
        slowest_setup_us = 0.0
        for job in jobs(folder, op, listed):
            rounds = []
            for _ in range(ROUNDS):
                answer = picks.run(job)
                rounds.append(answer | {"peer_us": peer.scoring_us(job, answer["candidates"])})
            for figure in ("peer_us", "pick_us", "predict_us", "select_us"):
                totals[figure] += quickest(rounds, figure).sum()
            totals["differing_picks"] += rounds[0]["differing_picks"]
            totals["problems"] += len(job["problems"])
            totals["rows"] += len(job["problems"]) * len(rounds[0]["candidates"])
            slowest_setup_us = max(slowest_setup_us, rounds[0]["setup_us"])
        mean = {figure: total / totals["problems"] for figure, total in totals.items()}
        which = "only those that the test rows list" if listed else "all that can run"
        print(f"{name}, {totals['problems']:.0f} problems, {mean['rows']:.1f} candidates each ({which})")
        print(f"  LightGBM          {mean['peer_us']:6.1f} us")
        for call, figure in {"Picker::pick": "pick_us", "Picker::predict": "predict_us", "select": "select_us"}.items():
            print(f"  {call:17} {mean[figure]:6.1f} us, {mean['peer_us'] / mean[figure]:.1f} times faster")
        print(f"  making a picker   {slowest_setup_us / 1e3:6.1f} ms at most")
        print(f"  {totals['differing_picks']:.0f} picks differ from those of the plain walk", flush=True)
        met &= mean["peer_us"] >= LEAST_SPEED_UP * mean["pick_us"] and totals["differing_picks"] == 0
    return met


def wide_space(args: argparse.Namespace, scratch: Path) -> bool:
    table, whole = scratch / "sample.parquet", str(args.data / "gemm-space" / "all.parquet")
    sample = f"SELECT DISTINCT candidate FROM read_parquet($whole) ORDER BY md5(candidate) LIMIT {WIDE_CANDIDATES}"
    rows = f"SELECT * FROM read_parquet($whole) WHERE candidate IN ({sample}) ORDER BY device, candidate"
    duckdb.execute(f"COPY ({rows}) TO $out (FORMAT parquet)", {"whole": whole, "out": str(table)})
    picks, met = trained(args, "gemm-space", table), True
    sizes = [[float(size) + 1] for size in np.geomspace(256, 16384, 49).round()]
    print(f"gemm-space, {len(sizes)} unmeasured sizes")
    for (device,) in duckdb.execute("SELECT DISTINCT device FROM read_parquet(?) ORDER BY 1", [whole]).fetchall():
        rounds = [picks.run({"device": device, "labels": {}, "problems": sizes}) for _ in range(ROUNDS)]
        pick_us, select_us = (quickest(rounds, figure).mean() for figure in ("pick_us", "select_us"))
        first, ratio = rounds[0], max(rounds[0]["ratios"])
        print(
            f"  {device}, {len(first['candidates'])} candidates: Picker::pick {pick_us:.0f} us, select {select_us:.0f} us, "
            f"making a picker {first['setup_us'] / 1e3:.0f} ms; at worst {ratio:.4f} times the best from scoring all"
        )
        met &= pick_us < MOST_WIDE_US and ratio <= MOST_WIDE_RATIO
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds spmv, conv, gemm-space and devices.csv")
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--picks", type=Path, required=True)
    parser.add_argument("--weights", type=Path, help="a folder in which to keep the weights, and reuse them")
    parser.add_argument("--set", action="append", choices=["spmv", "conv", "gemm-space"], help="default: all")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.weights = args.weights or Path(scratch)
        names = args.set or ["spmv", "conv", "gemm-space"]
        met = [wide_space(args, Path(scratch)) if name == "gemm-space" else race(args, name) for name in names]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())

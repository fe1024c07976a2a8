"""A trace means the same in every form of table, and through a pipe."""

import json
import subprocess

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

WORKLOAD = ["workload", "builtin", "--device", "h100_sxm", "--json", "--input"]


def test_every_form_of_a_trace_gives_the_same_report(kernelfleet, bin_dir, tmp_path):
    decode = [{"op": "matmul", "m": 1, "n": 4096 + row, "k": 4096, "dtype": "bf16"} for row in range(2500)]
    prefill = [{"op": "swiglu", "tokens": 2048, "ffn": 8192 + row, "dtype": "f16"} for row in range(700)]
    names = ["op", "m", "n", "k", "tokens", "ffn", "dtype"]
    trace = pa.table({name: [row.get(name) for row in decode + prefill + decode[:300]] for name in names})
    for name in ["trace.csv", "trace.csv.gz", "trace.jsonl"]:
        duckdb.execute("COPY trace TO $path", {"path": str(tmp_path / name)})
    # So wide that its one row group is decoded in slices.
    wide = trace.append_column("stack_frames", pa.array([[row, 1] for row in range(len(trace))]))
    for column in range(700):
        wide = wide.append_column(f"note_{column}", pa.nulls(len(trace), pa.int8()))
    pq.write_table(wide, tmp_path / "trace.parquet")

    printed = [kernelfleet(*WORKLOAD, path).stdout for path in sorted(tmp_path.glob("trace.*"))]
    piped = (tmp_path / "trace.csv").read_text()
    printed.append(subprocess.check_output([bin_dir / "kernelfleet", *WORKLOAD, "/dev/stdin"], input=piped, text=True))
    reports = [json.loads(text) | {"notes": []} for text in printed]
    assert [(phase["pattern"], phase["rows"]) for phase in reports[0]["phases"]] == [
        ("A", 2500),
        ("B", 700),
        ("A", 300),
    ]
    assert reports == [reports[0]] * 5

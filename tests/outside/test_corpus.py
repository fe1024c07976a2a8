"""Other people's readers see the corpus as one table, and their writers' files import."""

import datetime
import decimal
import gzip
import json

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

NORM_ROWS = 9000  # more than one row group


@pytest.fixture
def samples(kernelfleet, tmp_path):
    tables = {
        "matmul": "device,m,n,k,dtype,candidate,param_tile,time_us,status\n"
        "g,1,2,3,f16,tiled,64,2.5,ok\ng,1,2,3,f16,tiled,64,2.5,ok\ng,1,2,3,f16,naive,,,timeout\n",
        "rms_norm": "device,tokens,hidden,dtype,time_ms\n" + "".join(f"g,{n},8,f32,0.5\n" for n in range(NORM_ROWS)),
    }
    for op, text in tables.items():
        (tmp_path / "table.gz").write_bytes(gzip.compress(text.encode()))
        for _ in range(2):
            kernelfleet("import", "table.gz", "--corpus", "corpus", "--op", op)
    return tmp_path / "corpus" / "samples"


def test_duckdb_sees_each_sample_once(samples):
    table = duckdb.read_parquet(f"{samples}/**/*.parquet")
    counts = table.aggregate("op, count(*), count(DISTINCT sample_id), count(time_us), max(time_us)").order("op")
    assert counts.fetchall() == [("matmul", 3, 3, 2, 2.5), ("rms_norm", NORM_ROWS, NORM_ROWS, NORM_ROWS, 500)]
    assert table.aggregate("count(DISTINCT sample_id)").fetchall() == [(NORM_ROWS + 3,)]
    tiled = table.filter("(params->>'tile') = '64' AND status = 'ok'").project("dims, labels->>'dtype'")
    assert tiled.fetchall() == [('{"batch":1,"k":3,"m":1,"n":2}', "f16")] * 2


def test_pyarrow_sees_one_schema(samples):
    dataset = pyarrow.dataset.dataset(samples)
    ids = dataset.to_table()["sample_id"].to_pylist()
    assert len(ids) == len(set(ids)) == NORM_ROWS + 3
    assert len(dataset.files) == 2
    for path in dataset.files:
        assert pq.read_schema(path).equals(dataset.schema)
        footer = pq.read_metadata(path).metadata
        assert footer[b"kernelfleet.format_version"] == b"1"
        assert len(footer[b"kernelfleet.digest"]) == 64


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd"])
def test_parquet_of_any_column_type_imports(kernelfleet, tmp_path, compression):
    table = {
        "device": pa.array(["g", "h"]).dictionary_encode(),
        "tokens": pa.array([1, 2], pa.uint8()),
        "hidden": pa.array([0.1, 8], pa.float32()),
        "dtype": pa.array(["f16", "f16"], pa.large_string()),
        "time_us": pa.array([decimal.Decimal("1.05"), decimal.Decimal("20.00")]),
        "measured_at": pa.array([datetime.datetime(2025, 3, 31, tzinfo=datetime.UTC), None]),
        "param_fast": [True, None],
        "runs": [[1, 2], []],
        "nothing": [None, None],
    }
    pq.write_table(pa.table(table), tmp_path / "table.parquet", compression=compression, row_group_size=1)
    kernelfleet("import", "table.parquet", "--corpus", "corpus", "--op", "rms_norm")
    rows = json.loads(kernelfleet("corpus", "export", "--corpus", "corpus", "--op", "rms_norm", "--json").stdout)
    columns = ["device", "tokens", "hidden", "time_us", "measured_at", "param_fast"]
    assert [[row[column] for column in columns] for row in rows] == [
        ["g", 1, 0.1, 1.05, "2025-03-31T00:00:00Z", "true"],
        ["h", 2, 8, 20, None, None],
    ]


def test_a_page_with_a_negative_count_is_bad_input(kernelfleet, tmp_path):
    path = tmp_path / "table.parquet"
    pq.write_table(
        pa.table({"tokens": range(50), "hidden": [2] * 50, "time_us": [1.5] * 50}),
        path,
        compression="none",
        data_page_version="1.0",
    )
    damaged = bytearray(path.read_bytes())
    page = pq.read_metadata(path).row_group(0).column(0).data_page_offset
    # In Thrift's compact form: a struct, then its first field, the number of values, as 2 * 50.
    damaged[damaged.index(bytes([0x2C, 0x15, 100]), page) + 2] = 127
    path.write_bytes(damaged)
    done = kernelfleet("import", path, "--corpus", "corpus", "--op", "rms_norm", "--device", "g", status=2)
    assert "more values than its column" in done.stderr

"""Short, seeded runs of the fleet benchmarks. They check what is stored, and leave speed and memory to those."""

import shutil
import subprocess
from pathlib import Path

import fleet_duplicates
import fleet_kills
import pyarrow.parquet
import pytest
from fleet_audit import Reader, Samples

# One of each kind of moment.
KILLS = 10


@pytest.fixture(scope="module")
def trials(bin_dir, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("kills")
    return fleet_kills.on_both_stores(bin_dir / "kernelfleet", scratch, KILLS, seed=1, hurry=True)


def test_kills_lose_nothing_and_never_trouble_a_reader(trials):
    assert [trial.faults for trial in trials] == [[], []]
    assert all(trial.queries > 0 and trial.aimed == 6 for trial in trials)


def test_the_audit_notices_each_way_to_fail(trials, tmp_path):
    acknowledged, problems = trials[0].acknowledged, KILLS * fleet_kills.PROBLEMS_PER_KILL
    corpus = Path(shutil.copytree(trials[0].store, tmp_path / "corpus"))
    samples, file = Samples(str(corpus), {}), min(corpus.glob("samples/*/*.parquet"))
    rows, copy = acknowledged[file.stem], file.with_stem("copy")
    assert samples.final_faults(acknowledged, problems + 1) == [
        f"{2 * problems} of {2 * problems + 2} timings are there"
    ]

    shutil.copy(file, copy)
    assert f"the corpus has {2 * rows} rows with {rows} ids" in samples.delivery_faults(acknowledged)[0]

    table = pyarrow.parquet.read_table(file)
    renamed = table.set_column(table.schema.get_field_index("batch_id"), "batch_id", [["copy"] * rows])
    pyarrow.parquet.write_table(renamed, copy)
    assert samples.final_faults(acknowledged | {"copy": rows}, problems) == [f"{rows} readings are stored twice"]

    file.unlink()
    assert f"{file.stem} had {rows} samples, but the corpus has 0 rows" in samples.delivery_faults(acknowledged)[0]

    copy.write_bytes(copy.read_bytes()[:500])
    reader = Reader(samples, dict)
    reader.query(acknowledged)
    assert "a query failed" in reader.faults[0]


def test_two_coordinators_split_a_campaign(bin_dir, tmp_path):
    sharing = fleet_duplicates.share(bin_dir / "kernelfleet", tmp_path, problems=200, agents=(2, 2))
    assert sharing.faults == []
    # Coordinators that ignore each other measure nearly everything twice.
    assert sharing.measured_twice < 0.5


def test_every_batch_of_many_synthetic_agents_is_stored_once(bin_dir, tmp_path):
    options = ["--agents", "40", "--batches", "4", "--no-targets", "--keep", tmp_path]
    command = [bin_dir / "examples/fleet_load", "--bin", bin_dir / "kernelfleet", *options]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=600, check=True).stdout
    assert "44 batches, 176 leases" in printed
    counts = (
        "SELECT count(*), count(DISTINCT sample_id), count(DISTINCT (device, dims, candidate, params)) FROM samples"
    )
    assert Samples(str(tmp_path / "corpus"), {}).query(counts) == [(44 * 256,) * 3]
    assert Samples(str(tmp_path / "direct-40"), {}).query("SELECT count(*) FROM samples") == [(4 * 256,)]

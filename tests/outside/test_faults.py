"""One fault at a time under a running campaign: it is logged, the fleet recovers, and no sample is lost."""

import contextlib
import time
from types import SimpleNamespace

import pytest
from fleet_audit import Samples
from fleet_kills import kill
from fleet_minio import Minio
from fleet_rig import Rig, wait_until

# At this pace, the campaign outlasts any fault.
PROBLEMS, PROBLEM_S = 40, 1.5
YEAR_S = 365 * 24 * 3600
NO_SPACE = "No space left on device"


@contextlib.contextmanager
def campaign(bin_dir, folder, store=None, variables=None, wastes_work=False):
    """Gives a fleet that has had a batch acknowledged. Afterwards, lets it finish and audits the corpus."""
    store, variables = store or str(folder / "corpus"), variables or {}
    with Rig(bin_dir / "kernelfleet", folder, store, variables) as rig:
        coordinator = rig.add_coordinator()
        operator = rig.submit(coordinator, PROBLEMS)
        rig.pace(PROBLEM_S)
        agent = rig.add_agent(coordinator)
        agent.wait_for("reported batch")
        fleet = SimpleNamespace(rig=rig, coordinator=coordinator, agent=agent, spool=agent.folder / "spool")
        fleet.samples = Samples(store, variables)
        yield fleet
        rig.pace(0)
        rig.finish(operator)
    assert fleet.samples.final_faults(rig.acknowledged(), PROBLEMS) == []
    assert list(fleet.spool.glob("*.batch")) + list(fleet.spool.glob("*.partial")) == []
    assert wastes_work or (fleet.samples.share_measured_again(), list(fleet.spool.glob("set-aside/*"))) == (0, [])


def test_samples_wait_in_the_spool_while_minio_is_down(bin_dir, tmp_path):
    with Minio(tmp_path / "minio") as minio, campaign(bin_dir, tmp_path, minio.store, minio.variables) as fleet:
        minio.kill()
        fleet.coordinator.wait_for(f"WARN.*{minio.store}")
        fleet.agent.wait_for(rf"{minio.store}.*will retry \(batches in the spool: [1-9]")
        minio.start()


def test_a_folder_that_goes_away_is_not_started_afresh(bin_dir, tmp_path):
    corpus, away = tmp_path / "corpus", tmp_path / "away"
    with campaign(bin_dir, tmp_path) as fleet:
        # As when a network folder is unmounted, and leaves its mount point.
        corpus.rename(away)
        corpus.mkdir()
        fleet.coordinator.wait_for(f"WARN.*{corpus}")
        fleet.agent.wait_for(rf"{corpus}.*will retry \(batches in the spool: [1-9]")
        assert list(corpus.iterdir()) == []
        away.rename(corpus)


def test_a_full_corpus_acknowledges_nothing_and_keeps_no_scraps(bin_dir, tmp_path):
    with campaign(bin_dir, tmp_path) as fleet:
        fleet.coordinator.switch_on("full", tmp_path / "corpus")
        fleet.coordinator.wait_for(f"a batch was not stored.*{NO_SPACE}")
        fleet.agent.wait_for(rf"{NO_SPACE}.*will retry \(batches in the spool: [1-9]")
        assert fleet.samples.delivery_faults(fleet.rig.acknowledged()) == []
        fleet.coordinator.switch_off("full")
    assert list(tmp_path.glob("corpus/staging/*")) == []


def test_an_agent_with_a_full_disk_reports_from_memory(bin_dir, tmp_path):
    with campaign(bin_dir, tmp_path) as fleet:
        fleet.agent.switch_on("full", fleet.spool)
        complaint = fleet.agent.wait_for(f"cannot write to the spool.*{NO_SPACE}")
        fleet.agent.wait_for("reported batch", after=complaint.end())
        fleet.agent.switch_off("full")
        fleet.agent.wait_for("the spool can be written again")


def test_a_torn_spool_file_is_set_aside_and_its_work_is_done_again(bin_dir, tmp_path):
    with campaign(bin_dir, tmp_path, wastes_work=True) as fleet:
        kill(fleet.agent, "write .partial", fleet.rig)
        torn = fleet.agent.wait_for(r"set aside \S+/(\w+)\.\w+: the file is torn")[1]
        # A new coordinator knows nothing of the dead agent's leases, so the test need not wait for them to expire.
        kill(fleet.coordinator, "", fleet.rig)
    assert "torn" in (fleet.spool / f"set-aside/{torn}.txt").read_text()
    assert torn not in fleet.rig.acknowledged()


def test_a_jump_of_the_wall_clock_expires_no_lease_and_stalls_nothing(bin_dir, tmp_path):
    with campaign(bin_dir, tmp_path) as fleet:
        for jump_s in YEAR_S, -YEAR_S:
            logged, batches = len(fleet.agent.log()), len(fleet.rig.acknowledged())
            fleet.agent.switch_on("clock", jump_s)
            fleet.coordinator.switch_on("clock", jump_s)
            fleet.agent.wait_for("the wall clock jumped", after=logged)
            wait_until("a batch follows the jump", lambda before=batches: len(fleet.rig.acknowledged()) > before)
    assert fleet.coordinator.log().count("registered") == 1
    # Samples carry the clock as it was, which also shows that the agent saw the jumps.
    [years] = fleet.samples.query("SELECT min(measured_at_us) / 1e6, max(measured_at_us) / 1e6 FROM samples")
    assert [(at - time.time()) / YEAR_S for at in years] == pytest.approx([-1, 1], abs=0.01)

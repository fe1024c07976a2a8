"""One node's trouble costs a campaign nothing: a command that changes under its agent, or a spool that loses a file."""

import shutil

import pytest
from fleet_audit import Samples
from fleet_rig import CANDIDATES, PACK, Process, Rig, wait_until

PROBLEMS = 3


@pytest.fixture
def rig(bin_dir, tmp_path):
    with Rig(bin_dir / "kernelfleet", tmp_path, str(tmp_path / "corpus"), {}) as rig:
        yield rig


def start_agent_with_own_pack(rig, coordinator):
    """Returns it once it is idle, with a file that the pack's script runs at each start."""
    pack, prelude = shutil.copytree(PACK, rig.folder / "pack"), rig.folder / "prelude.py"
    prelude.touch()
    (pack / "nap.py").write_text(f"exec(open({str(prelude)!r}).read())\n" + (PACK / "nap.py").read_text())
    options = ["--coordinator", coordinator.url, "--backend", "cpu", "--pack", pack, "--resume-after", "1s"]
    agent = Process(rig.folder / "agent", [rig.program, "agent", "--spool", "spool", *options], rig.environment)
    rig.agents.append(agent)
    rig.processes.append(agent)
    agent.wait_for("nothing is left")
    return agent, prelude


def stored(rig, column):
    return Samples(rig.store, {}).query(f"SELECT {column}, count(*) FROM samples GROUP BY ALL")


def test_a_command_that_will_not_restart_gives_no_sample(rig):
    coordinator = rig.add_coordinator()
    agent, prelude = start_agent_with_own_pack(rig, coordinator)
    prelude.write_text("raise SystemExit('no memory at import')")
    operator = rig.submit(coordinator, PROBLEMS)
    agent.wait_for("gave back .* would not start again")
    prelude.write_text("")
    rig.finish(operator)
    assert stored(rig, "status") == [("ok", PROBLEMS * CANDIDATES)]


def test_an_agent_whose_stack_changes_registers_afresh(rig):
    coordinator = rig.add_coordinator()
    _, prelude = start_agent_with_own_pack(rig, coordinator)
    prelude.write_text("import platform; platform.python_version = lambda: '9.9'")
    rig.finish(rig.submit(coordinator, PROBLEMS))
    assert stored(rig, "stack LIKE '%python=9.9%'") == [(True, PROBLEMS * CANDIDATES)]


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"torn"), lambda path: path.unlink()])
def test_work_that_the_spool_loses_under_a_running_agent_is_measured_again(rig, damage):
    coordinator = rig.add_coordinator()
    spool = rig.add_agent(coordinator).folder / "spool"
    rig.pace(1)
    operator = rig.submit(coordinator, PROBLEMS)
    wait_until("an item is under way", (spool / "under-way").exists)
    coordinator.kill()
    rig.pace(0)
    wait_until("it is spooled", lambda: any(spool.glob("*.batch")))
    damage(next(spool.glob("*.batch")))
    coordinator.start()
    rig.finish(operator)
    assert stored(rig, "status") == [("ok", PROBLEMS * CANDIDATES)]

"""The Slurm script, as a job of a real one-node cluster on loopback. Needs root, as slurmd does."""

import json
import os
import re
import subprocess

import pytest
from deploy_site import free_ports, planted, run

pytest_plugins = ["deploy_site"]

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
GresTypes=gpu
NodeName=gpu-node NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=4 RealMemory=8192 Gres=gpu:1
PartitionName=spare Nodes=gpu-node Default=YES State=UP
"""


@pytest.fixture
def slurm(site):
    """The variables of the cluster's clients."""
    assert os.geteuid() == 0, "slurmd needs root"
    folder = site.folder / "slurm"
    folder.mkdir()
    (folder / "slurm.conf").write_text(CONFIG.format(ports=free_ports(2), folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    env = site.env | {"SLURM_CONF": str(folder / "slurm.conf")}
    # The daemons listen on the address of the host's name, so they get a host of their own called localhost.
    as_localhost = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]
    site.start(*as_localhost, "slurmctld", "-D", env=env)
    site.start(*as_localhost, "slurmd", "-D", "-N", "gpu-node", env=env)
    state = ["sinfo", "--noheader", "--format=%T"]
    site.until(lambda: subprocess.run(state, env=env, capture_output=True, text=True, check=False).stdout == "idle\n")
    yield env
    run("scancel", "--partition=spare", env=env)


def test_a_job_finishes_a_campaign_and_drains_on_the_scripts_signal(deploy, site, slurm, gpu_env):
    script, secrets = deploy / "slurm/agent.sbatch", site.secrets
    mistaken = planted(script.read_text(), "B:TERM@90", "B:TERN@90")
    assert "--signal" in run("sbatch", input=mistaken, env=slurm, cwd=site.folder, ok=False)

    options = ["--listen", f"127.0.0.1:{site.grpc_port}", "--corpus", site.folder / "corpus"]
    options += ["--agent-token-file", secrets / "agent.token", "--operator-token-file", secrets / "operator.token"]
    options += ["--tls-cert", secrets / "coordinator.crt", "--tls-key", secrets / "coordinator.key"]
    site.start_coordinator(["kernelfleet", "coordinator", *options], {})
    site.submit()
    env = slurm | gpu_env | {"HOME": str(site.folder), "KERNELFLEET_COORDINATOR": site.url}
    env |= {"KERNELFLEET_TOKEN_FILE": str(secrets / "agent.token"), "KERNELFLEET_TLS_CA": str(secrets / "ca.crt")}

    def submit():
        return run("sbatch", "--parsable", script, "--label", "team=perf", env=env, cwd=site.folder).strip()

    def outcome(job):
        facts = dict(re.findall(r"(\w+)=(\S+)", run("scontrol", "show", "job", job, env=slurm)))
        if facts["JobState"] not in ("PENDING", "RUNNING", "COMPLETING"):
            print((site.folder / f"kernelfleet-{job}.log").read_text())
            return facts["JobState"], facts["ExitCode"]

    # The pause keeps the first job waiting, until it gets what Slurm would send before the time limit.
    site.operate("fleet", "pause")
    job = submit()
    [seen] = site.until(lambda: json.loads(site.operate("fleet", "status", "--json"))["agents"])
    assert (seen["node"], seen["labels"]) == ("gpu-node", {"partition": "spare", "team": "perf"})
    signal = re.search(r"--signal=B:(\w+)@", script.read_text())[1]
    run("scancel", "--batch", f"--signal={signal}", job, env=slurm)
    assert site.until(lambda: outcome(job)) == ("COMPLETED", "0:0")
    assert not list(site.folder.glob("corpus/samples/**/*.parquet"))

    site.operate("fleet", "resume")
    job = submit()
    assert site.until(lambda: outcome(job)) == ("COMPLETED", "0:0")
    assert list(site.folder.glob("corpus/samples/**/*.parquet"))
    assert [spool.name for spool in site.folder.glob(".local/state/kernelfleet/*")] == ["gpu-node-gpu0"]

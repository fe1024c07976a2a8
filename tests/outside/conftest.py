"""Tests that check kernelfleet with other people's tools, through its built binaries."""

import json
import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("deploy_site", "deploy_pods")


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def bin_dir(repository):
    target = Path(os.environ.get("CARGO_TARGET_DIR", repository / "target"))
    return Path(os.environ.get("KERNELFLEET_BIN_DIR", target / "debug")).resolve()


@pytest.fixture
def kernelfleet(bin_dir, tmp_path):
    """Runs a command in the test's own folder, and checks its exit status."""

    def run(*args, status=0, env=None):
        command = [bin_dir / "kernelfleet", *map(str, args)]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == status, done.stderr + done.stdout
        return done

    return run


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps compiled kernels out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFLEET_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def stand_in(repository, tmp_path_factory):
    """A folder with the stand-in's libraries. KERNELFLEET_STAND_IN may name one that is already built."""
    if built := os.environ.get("KERNELFLEET_STAND_IN"):
        return Path(built)
    built = tmp_path_factory.mktemp("stand-in")
    subprocess.run([repository / "tests/stand-in/build", built], check=True)
    return built


@pytest.fixture
def on_stand_in(stand_in, tmp_path_factory):
    """Makes the environment of a process that finds the stand-in's libraries, with `more` variables."""
    processes = tmp_path_factory.mktemp("processes")
    chosen = {"LD_LIBRARY_PATH": str(stand_in), "CUDA_VISIBLE_DEVICES": "0", "STAND_IN_PROCESSES": str(processes)}
    return lambda **more: os.environ | chosen | {name: str(value) for name, value in more.items()}


@pytest.fixture
def check_pack(kernelfleet, on_stand_in):
    """Runs `pack check` on the stand-in, fails unless every candidate is right, and gives a row for each."""

    def run(*args, **variables):
        done = kernelfleet("pack", "check", *args, "--backend", "cuda", "--json", env=on_stand_in(**variables))
        rows = json.loads(done.stdout)
        assert rows and [row for row in rows if row["status"] not in ("ok", "unsupported")] == []
        return rows

    return run

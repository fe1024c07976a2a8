"""Tests that check kernelfleet with other people's tools, through its built binaries."""

import os
import subprocess
from pathlib import Path

import pytest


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
        assert done.returncode == status, done.stderr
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

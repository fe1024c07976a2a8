"""The C library, as C and C++ programs see it."""

import re
import subprocess

import pytest

HEADER = "bindings/c/include/kernelfleet.h"


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def test_the_header_is_current(repository):
    generated = output("cbindgen", cwd=repository / "bindings/c")
    assert (repository / HEADER).read_text() == generated, "run `cbindgen --output include/kernelfleet.h` in bindings/c"


def test_the_shared_library_exports_what_the_header_declares_and_no_more(repository, library_dir):
    declared = set(re.findall(r"^\w[\w *]*?\b(kf_\w+)\(", (repository / HEADER).read_text(), re.MULTILINE))
    exported = output("nm", "--dynamic", "--defined-only", "--just-symbols", library_dir / "libkernelfleet_c.so")
    assert set(exported.split()) == declared


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("compiler", [("gcc", "-std=c99"), ("g++", "-std=c++11", "-xc++")])
def test_the_example_builds_and_runs(compile_c, weights, compiler, static):
    program = compile_c("bindings/c/examples/pick.c", compiler=compiler, static=static)
    assert output(program, weights).startswith("m=1: gemv, 3.0 us")
    assert ("libkernelfleet_c" in output("readelf", "--dynamic", program)) != static


def test_the_library_keeps_its_contract_and_leaks_nothing(compile_c, weights, slow_gemv_weights, tmp_path):
    program = compile_c("tests/outside/bindings/contract.c", "-fsanitize=address,undefined")
    done = subprocess.run([program, weights, slow_gemv_weights, tmp_path / "cache"], capture_output=True, check=False)
    assert (done.returncode, done.stderr.decode()) == (0, "")

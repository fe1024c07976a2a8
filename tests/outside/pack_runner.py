"""Runs a built-in CUDA pack on numpy arrays, through the stand-in's libraries and with no kernelfleet code."""

import ctypes
import itertools
import math
import multiprocessing
import tomllib
from concurrent.futures import ProcessPoolExecutor
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

import numpy as np

PACKS = Path(__file__).parents[2] / "kernels/packs"
DEVICE = {"sm_count": 1, "compute_capability": 8, "shared_bytes_per_block": 48 << 10}
STORED = {"f32": np.float32, "f16": np.float16, "bf16": np.uint16, "i32": np.int32}
SCALARS = {"i32": np.int32, "i64": np.int64, "f32": np.float32}


def encode(values, dtype):
    """bf16 is cut short rather than rounded, which is as good for making inputs."""
    if dtype == "bf16":
        return (np.asarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return np.array(values, STORED[dtype])


def decode(stored):
    """Gives f64, or the integers themselves."""
    if stored.dtype == np.uint16:
        stored = (stored.astype(np.uint32) << 16).view(np.float32)
    return stored if stored.dtype == np.int32 else stored.astype(np.float64)


def evaluate(formula, scope):
    return eval(str(formula), {"ceil": math.ceil, "floor": math.floor}, scope)


def call(function, *args):
    status = function(*args)
    assert status == 0, f"{function.__name__} gave {status}"


class Gpu:
    def __init__(self, stand_in, folder):
        self.cuda, self.nvrtc = ctypes.CDLL(f"{stand_in}/libcuda.so"), ctypes.CDLL(f"{stand_in}/libnvrtc.so.12")
        self.folder = folder
        context = c_void_p()
        call(self.cuda.cuInit, 0)
        call(self.cuda.cuDevicePrimaryCtxRetain, byref(context), 0)
        call(self.cuda.cuCtxSetCurrent, context)

    def compile(self, launch, macros):
        def strings(texts):
            return (c_char_p * len(texts))(*(text.encode() for text in texts))

        headers = list(self.folder.glob("*.cuh"))
        texts, names = strings([path.read_text() for path in headers]), strings([path.name for path in headers])
        options = strings(["--std=c++17", "--gpu-architecture=sm_80", *macros])
        program, module, function, size = c_void_p(), c_void_p(), c_void_p(), c_size_t()
        source, name = (self.folder / launch["source"]).read_bytes(), launch["source"].encode()
        call(self.nvrtc.nvrtcCreateProgram, byref(program), source, name, len(headers), texts, names)
        call(self.nvrtc.nvrtcCompileProgram, program, len(options), options)
        call(self.nvrtc.nvrtcGetCUBINSize, program, byref(size))
        image = ctypes.create_string_buffer(size.value)
        call(self.nvrtc.nvrtcGetCUBIN, program, image)
        call(self.cuda.cuModuleLoadData, byref(module), image)
        call(self.cuda.cuModuleGetFunction, byref(function), module, launch["entry"].encode())
        return function

    def run(self, launches, default_args, arrays, scope, macros):
        """Changes `arrays` as the launches do."""
        addresses = {name: c_void_p() for name in arrays}
        for name, array in arrays.items():
            call(self.cuda.cuMemAlloc_v2, byref(addresses[name]), c_size_t(array.nbytes))
            call(self.cuda.cuMemcpyHtoD_v2, addresses[name], c_void_p(array.ctypes.data), c_size_t(array.nbytes))
        for launch in launches if isinstance(launches, list) else [launches]:
            # The stand-in reads eight bytes of every argument.
            values = [
                np.uint64([addresses[value].value]) if kind == "buffer" else SCALARS[kind]([evaluate(value, scope)] * 2)
                for arg in launch.get("args", default_args)
                for kind, value in arg.items()
            ]
            pointers = (c_void_p * len(values))(*(value.ctypes.data for value in values))
            grid, block = ([int(evaluate(n, scope)) for n in [*launch[key], 1, 1][:3]] for key in ("grid", "block"))
            function, shared = self.compile(launch, macros), int(evaluate(launch.get("shared_bytes", 0), scope))
            call(self.cuda.cuLaunchKernel, function, *grid, *block, shared, None, pointers, None)
        call(self.cuda.cuStreamSynchronize, None)
        for name, array in arrays.items():
            call(self.cuda.cuMemcpyDtoH_v2, c_void_p(array.ctypes.data), addresses[name], c_size_t(array.nbytes))


def programs(manifest, scope):
    """The reference, and then each candidate that can run: its name, its table and its params."""
    yield "reference", manifest["reference"], {}
    for kernel in manifest["kernel"]:
        accepts = all(scope[label] in values for label, values in kernel.get("labels", {}).items())
        space = kernel.get("params", {})
        for values in itertools.product(*space.values()):
            params = {f"param_{name}": value for name, value in zip(space, values, strict=True)}
            if accepts and all(evaluate(rule, scope | params) for rule in kernel.get("constraints", [])):
                yield f"{kernel['name']}{list(values)}", kernel, params


def run_here(stand_in, pack, problem, inputs, scalars):
    manifest, gpu = tomllib.loads((PACKS / pack / "pack.toml").read_text()), Gpu(stand_in, PACKS / pack)
    labels = {label: problem.get(label, problem["dtype"]) for label in manifest["labels"]}
    sizes = {f"{label}_bytes": np.dtype(STORED[dtype]).itemsize for label, dtype in labels.items()}
    scope = DEVICE | manifest.get("scalars", {}) | scalars | problem | labels | sizes
    results = {}
    for name, table, params in programs(manifest, scope):
        arrays = {}
        for buffer in manifest["buffer"] + table.get("scratch", []):
            length = int(evaluate(buffer["length"], scope | params))
            values = inputs.get(buffer["name"], np.full(length, np.nan))
            arrays[buffer["name"]] = encode(values, labels.get(buffer["dtype"], buffer["dtype"])).reshape(length)
        macros = [f"-DLABEL_{label.upper()}={value}" for label, value in labels.items()]
        macros += [f"-D{param.upper()}={value}" for param, value in params.items()]
        gpu.run(table["launch"], manifest["args"], arrays, scope | params, macros)
        results[name] = {buffer: decode(array) for buffer, array in arrays.items()}
    return results


def run_pack(stand_in, pack, problem, inputs, scalars):
    """Gives the flat buffers that the reference leaves, and those of each candidate that can run, by name."""
    # A fault sticks to its process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(run_here, stand_in, pack, problem, inputs, scalars).result()

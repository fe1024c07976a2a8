"""Runs a matmul pack's kernels on numpy arrays, under the stand-in, with no kernelfleet code in between."""

import ctypes
import itertools
import math
import multiprocessing
import tomllib
from concurrent.futures import ProcessPoolExecutor

import numpy as np

MAX_DYNAMIC_SHARED_BYTES = 8
DEVICE = {"sm_count": 108, "compute_capability": 8, "shared_bytes_per_block": 163 << 10}
STORED_AS = {"f32": np.float32, "f16": np.float16, "bf16": np.uint16}


def encode(values, dtype):
    """bf16 is truncated, which is as good as rounding for making inputs."""
    if dtype == "bf16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(STORED_AS[dtype])


def decode(stored, dtype):
    if dtype == "bf16":
        stored = (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float64)


def evaluate(formula, names):
    return eval(str(formula), {"ceil": math.ceil, "floor": math.floor}, names)


class Product:
    """One problem of one pack. `a` and `b` are the operands' bytes, as stored."""

    def __init__(self, stand_in, pack, a, b, dims, labels):
        self.stand_in, self.pack, self.a, self.b, self.labels = stand_in, pack, a, b, labels
        self.manifest = tomllib.loads((pack / "pack.toml").read_text())
        batch, m, n, k = (dims[name] for name in ("batch", "m", "n", "k"))
        sizes = {"dtype_bytes": a.itemsize, "weight_dtype_bytes": b.nbytes / (batch * n * k)}
        self.names = DEVICE | dims | sizes | {"flops": 2 * batch * m * n * k}
        self.shape = (batch, m, n)

    def reference(self):
        return self.run([(self.manifest["reference"], {})])[0]

    def candidates(self):
        """C as computed by each candidate that accepts the problem, by name."""
        chosen = {}
        for kernel in self.manifest["kernel"]:
            accepted = self.manifest["labels"] | kernel.get("labels", {})
            if any(value not in accepted[label] for label, value in self.labels.items()):
                continue
            space = kernel.get("params", {})
            for values in itertools.product(*space.values()):
                params = {f"param_{name}": value for name, value in zip(space, values, strict=True)}
                if all(evaluate(rule, self.names | params) for rule in kernel["constraints"]):
                    chosen[f"{kernel['name']}{values}"] = (kernel, params)
        return dict(zip(chosen, self.run(list(chosen.values())), strict=True))

    def run(self, programs):
        # A fault sticks to its process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            return process.submit(self.run_here, programs).result()

    def run_here(self, programs):
        gpu, results = Gpu(self.stand_in), []
        for kernel, params in programs:
            names = self.names | params
            c = encode(np.full(self.shape, np.nan), self.labels["dtype"])
            arrays = {"a": self.a, "b": self.b, "c": c}
            for scratch in kernel.get("scratch", []):
                arrays[scratch["name"]] = np.full(evaluate(scratch["length"], names), np.nan, np.float32)
            buffers = {name: gpu.upload(array) for name, array in arrays.items()}
            macros = params | {f"label_{label}": value for label, value in self.labels.items()}
            for launch in kernel["launch"] if isinstance(kernel["launch"], list) else [kernel["launch"]]:
                args = [
                    buffers[arg["buffer"]] if "buffer" in arg else ctypes.c_int64(evaluate(arg["i64"], names))
                    for arg in launch.get("args", self.manifest["args"])
                ]
                grid, block = (
                    [evaluate(size, names) for size in [*launch[key], 1, 1][:3]] for key in ("grid", "block")
                )
                function = gpu.compile(self.pack, launch["source"], launch["entry"], macros)
                gpu.launch(function, grid, block, evaluate(launch.get("shared_bytes", 0), names), args)
            gpu.download(buffers["c"], c)
            results.append(decode(c, self.labels["dtype"]))
        return results


class Gpu:
    def __init__(self, stand_in):
        self.cuda, self.nvrtc = (ctypes.CDLL(stand_in / name) for name in ("libcuda.so", "libnvrtc.so.12"))
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name, *args):
        status = getattr(self.nvrtc if name.startswith("nvrtc") else self.cuda, name)(*args)
        assert status == 0, f"{name} gave {status}"

    def upload(self, array):
        address, host = ctypes.c_void_p(), array.tobytes()
        self.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(len(host)))
        self.call("cuMemcpyHtoD_v2", address, host, ctypes.c_size_t(len(host)))
        return address

    def download(self, address, array):
        self.call("cuMemcpyDtoH_v2", ctypes.c_void_p(array.ctypes.data), address, ctypes.c_size_t(array.nbytes))

    def compile(self, pack, source, entry, macros):
        def strings(texts):
            return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))

        program, module, function, size = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
        headers = {file.name: file.read_text() for file in pack.glob("*.cuh")}
        code = ((pack / source).read_bytes(), source.encode(), len(headers))
        self.call("nvrtcCreateProgram", ctypes.byref(program), *code, strings(headers.values()), strings(headers))
        options = ["--gpu-architecture=sm_80", *(f"-D{name.upper()}={value}" for name, value in macros.items())]
        self.call("nvrtcCompileProgram", program, len(options), strings(options))
        self.call("nvrtcGetCUBINSize", program, ctypes.byref(size))
        image = ctypes.create_string_buffer(size.value)
        self.call("nvrtcGetCUBIN", program, image)
        self.call("cuModuleLoadData", ctypes.byref(module), image)
        self.call("cuModuleGetFunction", ctypes.byref(function), module, entry.encode())
        return function

    def launch(self, function, grid, block, shared_bytes, args):
        pointers = (ctypes.c_void_p * len(args))(*map(ctypes.addressof, args))
        self.call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
        self.call("cuLaunchKernel", function, *grid, *block, shared_bytes, None, pointers, None)
        self.call("cuStreamSynchronize", None)

"""Runs a built-in CUDA pack on numpy arrays, through the stand-in's libraries and with no kernelfleet code."""

import ctypes
import itertools
import multiprocessing
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from raw_launch import DEVICE, STORED_AS, Gpu, decode, encode, evaluate

PACKS = Path(__file__).parents[2] / "kernels/packs"
SCALARS = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "f32": ctypes.c_float}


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


def start(gpu, folder, launch, args, addresses, scope, macros):
    values = [
        addresses[value] if kind == "buffer" else SCALARS[kind](evaluate(value, scope))
        for arg in launch.get("args", args)
        for kind, value in arg.items()
    ]
    grid, block = ([evaluate(size, scope) for size in [*launch[key], 1, 1][:3]] for key in ("grid", "block"))
    function = gpu.compile(folder, launch["source"], launch["entry"], macros)
    gpu.launch(function, grid, block, evaluate(launch.get("shared_bytes", 0), scope), values)


def run_here(stand_in, pack, problem, inputs, scalars):
    manifest, gpu = tomllib.loads((PACKS / pack / "pack.toml").read_text()), Gpu(stand_in)
    labels = {label: problem.get(label, problem["dtype"]) for label in manifest["labels"]}
    sizes = {f"{label}_bytes": np.dtype(STORED_AS[dtype]).itemsize for label, dtype in labels.items()}
    scope = DEVICE | manifest.get("scalars", {}) | scalars | problem | labels | sizes
    results = {}
    for name, table, params in programs(manifest, scope):
        arrays, dtypes = {}, {}
        for buffer in manifest["buffer"] + table.get("scratch", []):
            length, dtype = evaluate(buffer["length"], scope | params), labels.get(buffer["dtype"], buffer["dtype"])
            values = inputs.get(buffer["name"], np.full(length, np.nan)).reshape(length)
            arrays[buffer["name"]] = values.astype(np.int32) if dtype == "i32" else encode(values, dtype)
            dtypes[buffer["name"]] = dtype
        addresses = {buffer: gpu.upload(array) for buffer, array in arrays.items()}
        macros = params | {f"label_{label}": value for label, value in labels.items()}
        for launch in table["launch"] if isinstance(table["launch"], list) else [table["launch"]]:
            start(gpu, PACKS / pack, launch, manifest["args"], addresses, scope | params, macros)
        for buffer, array in arrays.items():
            gpu.download(addresses[buffer], array)
        results[name] = {buffer: decode(array, dtypes[buffer]) for buffer, array in arrays.items()}
    return results


def run_pack(stand_in, pack, problem, inputs, scalars):
    """Gives the flat buffers that the reference leaves, and those of each candidate that can run, by name."""
    # A fault sticks to its process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(run_here, stand_in, pack, problem, inputs, scalars).result()

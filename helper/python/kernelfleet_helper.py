"""Turns a Python program into the command of a kernelfleet pack: write a `Case`, and call `serve`.

Copy this file into the pack. It needs Python 3.9 and nothing else; only `CudaEvents` imports PyTorch.
"""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

PROTOCOL = 1

# A reading this long makes the clock's cost and resolution vanish.
MIN_READING_NS = 150_000
# About a millisecond, in which Python can queue a launch and its two events.
HOLD_CYCLES = 2_000_000
BURST_US, MAX_BURST = 500, 64

Kernel = Callable[[], Any]


@dataclass(frozen=True)
class Problem:
    op: str
    dims: Mapping[str, float]
    labels: Mapping[str, str]
    # "cpu" or "cuda": what the times are recorded under. The agent's GPU is the only visible one.
    backend: str

    def size(self, dim: str) -> int:
        """A dim that must be whole."""
        value = self.dims[dim]
        if value != int(value):
            raise Failure("failed", f"`{dim}` must be a whole number, but is {value}")
        return int(value)


@dataclass(frozen=True)
class Candidate:
    kernel: str
    params: Mapping[str, Any]


class Failure(Exception):
    """Ends a candidate with a status: wrong, compile_error, launch_error, out_of_memory or failed."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Case(Protocol):
    """One problem, with its inputs and its right answer."""

    def kernel(self, candidate: Candidate, /) -> Kernel:
        """Chooses and prepares a candidate, outside the timing. All that the result does is timed."""

    def check(self, output: Any, /) -> None:
        """Raises `Failure("wrong", ...)` unless what a kernel returned is right."""


class Timer(Protocol):
    method: str

    def reading_us(self, kernel: Kernel, /) -> float: ...


class WallClock:
    """For kernels that are done when they return."""

    def __init__(self, backend: str, method: str) -> None:
        self.method = "hot"

    def reading_us(self, kernel: Kernel) -> float:
        """The mean of enough launches to fill a reading. The shorter rounds before it warm the caches."""
        launches = 1
        while True:
            start = time.perf_counter_ns()
            for _ in range(launches):
                kernel()
            elapsed = time.perf_counter_ns() - start
            if elapsed >= MIN_READING_NS:
                return elapsed / launches / 1000
            launches *= 2


class CudaEvents:
    """For PyTorch and Triton kernels on the current stream. Cold, unless the agent asks for hot."""

    def __init__(self, backend: str, method: str) -> None:
        torch = importlib.import_module("torch")
        if backend != "cuda" or not torch.cuda.is_available():
            raise Failure("failed", f"PyTorch {torch.__version__} has no GPU to use; try --backend cpu")
        self.method = "hot" if method == "hot" else "cold"
        self._cuda = torch.cuda
        l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self._flush = torch.empty(2 * l2_bytes, dtype=torch.int8, device="cuda")

    def reading_us(self, kernel: Kernel) -> float:
        if self.method == "cold":
            self._flush.zero_()
            return self._mean_us(kernel, 1)
        # As for built-in kernels, a burst hides what the two events cost. The launch before it warms the caches.
        launches = BURST_US / max(self._mean_us(kernel, 1), 1)
        return self._mean_us(kernel, min(int(launches) + 1, MAX_BURST))

    def _mean_us(self, kernel: Kernel, launches: int) -> float:
        start, end = (self._cuda.Event(enable_timing=True) for _ in range(2))
        # Holds the stream, so that the time does not include Python's queueing of the launches.
        self._cuda._sleep(HOLD_CYCLES * launches)
        start.record()
        for _ in range(launches):
            kernel()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000 / launches


def torch_timer(backend: str, method: str) -> Timer:
    """CUDA events on a GPU, and the wall clock on a CPU."""
    return CudaEvents(backend, method) if backend == "cuda" else WallClock(backend, method)


def serve(
    set_up: Callable[[Problem], Case],
    *,
    stack: Mapping[str, str] | None = None,
    timer: Callable[[str, str], Timer] = WallClock,
) -> None:
    """Answers the agent until it hangs up. From now on, whatever the program prints goes to standard error.

    `stack` gives the version of each name in the pack's `stack`; that of `python` is known. `timer` is called with
    the agent's backend and the method that it would like.
    """
    server = _Server(set_up, {"python": platform.python_version(), **(stack or {})}, timer)
    with open(os.dup(0), encoding="utf-8") as requests, open(os.dup(1), "w", encoding="utf-8") as replies:
        # Descriptors, since C libraries and child processes know nothing of `sys.stdout`.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        faulthandler.enable()
        for line in requests:
            request = json.loads(line)
            try:
                reply = {"status": "ok", **server.answer(request)}
            except Exception as error:  # noqa: BLE001 - whatever a kernel raises is that candidate's outcome
                reply = _describe(error)
            print(json.dumps({"id": request["id"], **reply}), file=replies, flush=True)


@dataclass
class _Server:
    set_up: Callable[[Problem], Case]
    stack: Mapping[str, str]
    make_timer: Callable[[str, str], Timer]
    backend: str = ""
    timer: Timer | None = None
    case: Case | None = None

    def answer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        kind = request["request"]
        if kind == "hello":
            self.backend = request["backend"]
            self.timer = self.make_timer(self.backend, request["method"])
            return {"protocol": PROTOCOL, "method": self.timer.method, "stack": self.stack}
        if kind in ("setup", "clear"):
            self.case = None
            if kind == "setup":
                self.case = self.set_up(Problem(request["op"], request["dims"], request["labels"], self.backend))
        elif kind in ("check", "time") and self.case is not None and self.timer is not None:
            kernel = self.case.kernel(Candidate(request["kernel"], request["params"]))
            if kind == "time":
                return {"time_us": self.timer.reading_us(kernel)}
            # A check that returns a verdict would otherwise pass everything.
            check: Callable[[Any], object] = self.case.check
            if check(kernel()) is not None:
                raise Failure("failed", "`check` must return nothing, and raise Failure for a wrong output")
        elif kind != "ping":
            raise Failure("failed", f"unexpected request `{kind}`")
        return {}


def _describe(error: Exception) -> dict[str, Any]:
    if isinstance(error, Failure):
        return {"status": error.status, "detail": _valid_text(str(error))}
    # By name, so that neither PyTorch nor Triton has to be imported.
    statuses = {
        "MemoryError": "out_of_memory",
        "OutOfMemoryError": "out_of_memory",
        "CompilationError": "compile_error",
        "OutOfResources": "launch_error",
    }
    name, frame = type(error).__name__, traceback.extract_tb(error.__traceback__)[-1]
    detail = f"{os.path.basename(frame.filename)}:{frame.lineno}: {name}: {error}"
    return {"status": statuses.get(name, "failed"), "detail": _valid_text(detail)}


def _valid_text(text: str) -> str:
    """A file's name may hold lone surrogates, which JSON readers refuse."""
    return text.encode(errors="replace").decode()

"""Sums the numbers below n. Setting a problem up takes as many seconds as the file FLEET_PACE says."""

import os
import time
from pathlib import Path

from kernelfleet_helper import Candidate, Failure, Kernel, Problem, serve


class PacedSum:
    def __init__(self, problem: Problem) -> None:
        self.n = problem.size("n")
        if pace := os.environ.get("FLEET_PACE"):
            time.sleep(float(Path(pace).read_text()))

    def kernel(self, candidate: Candidate) -> Kernel:
        strides = candidate.params["strides"]
        return lambda: sum(sum(range(start, self.n, strides)) for start in range(strides))

    def check(self, total: int) -> None:
        if total != self.n * (self.n - 1) // 2:
            raise Failure("wrong", f"the sum is {total}")


if __name__ == "__main__":
    serve(PacedSum)

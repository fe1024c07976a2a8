"""Takes a context, with two children that do too. With `hold`, it is any process that has taken one."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so")
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0
if sys.argv[1:] == ["hold"]:
    print("holding", flush=True)
    signal.pause()

for own_session in (False, True):
    child = subprocess.Popen([sys.executable, __file__, "hold"], stdout=subprocess.PIPE, start_new_session=own_session)
    assert child.stdout and child.stdout.readline()

for line in sys.stdin:
    request, start = json.loads(line), time.perf_counter()
    while request["request"] == "check" and Path(os.environ["CROWD_GATE"]).exists():
        Path(os.environ["CROWD_GATE"] + "-reached").write_text(os.environ.get("KERNELFLEET_MAX_MEMORY_BYTES", ""))
        time.sleep(0.02)
    greeting = {"protocol": 1, "method": "hot", "stack": {}}
    time_us = (time.perf_counter() - start) * 1e6
    print(json.dumps({"id": request["id"], "status": "ok", "time_us": time_us} | greeting), flush=True)

// Under the stand-in a kernel is host code, so this ends the worker as a fault in a driver would.
extern "C" void abort();
extern "C" __global__ void host_abort() { abort(); }

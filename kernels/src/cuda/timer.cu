// The kernels that timing itself needs.

// Holds the stream until the host opens the gate.
extern "C" __global__ void hold(const volatile unsigned* gate) {
    while (*gate == 0) {
    }
}

// Each step waits for the one before, so the time depends on the clock alone. `sink` is never written, but
// without knowing `factor` the compiler cannot tell.
extern "C" __global__ void spin(float* sink, int steps, float factor) {
    float value = 0;
    for (int step = 0; step < steps; ++step) value = value * factor + 1.0f;
    if (value < 0) *sink = value;
}

// The kernels that timing itself needs.

// Holds the stream until the host opens the gate.
extern "C" __global__ void hold(const volatile unsigned* gate) {
    while (*gate == 0) {
    }
}

// Each step waits for the one before, so the time depends on the clock alone. `sink` is never written.
extern "C" __global__ void spin(float* sink, int steps) {
    float value = 0;
    for (int step = 0; step < steps; ++step) value = value * 0.5f + 1.0f;
    if (value < 0) *sink = value;
}

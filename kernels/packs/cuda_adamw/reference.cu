#include "numbers.cuh"

using Element = LABEL_DTYPE;

extern "C" __global__ void reference(Element* param, const Element* grad, float* m, float* v, long long elements,
                                     float lr, float beta1, float beta2, float epsilon, float weight_decay,
                                     float correction1, float correction2) {
    const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= elements) return;
    const double old = widen(param[at]), gradient = widen(grad[at]);
    const double mean = (double)beta1 * m[at] + (1.0 - beta1) * gradient;
    const double square = (double)beta2 * v[at] + (1.0 - beta2) * gradient * gradient;
    const double step = mean / correction1 / (sqrt(square / correction2) + epsilon);
    m[at] = mean;
    v[at] = square;
    param[at] = narrow<Element>(old - lr * (step + weight_decay * old));
}

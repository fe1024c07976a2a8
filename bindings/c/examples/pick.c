// Picks a matmul kernel for a growing batch: pick WEIGHTS
#include <stdio.h>
#include <string.h>

#include "kernelfleet.h"

// The kernels that this runtime has.
enum { GEMV, TILED };
static const char *const NAMES[] = {"gemv", "tiled"};

static int32_t own_kernel(const KfKernel *kernel, void *user) {
    (void)user;
    if (strstr(kernel->name, "gemv")) return GEMV;
    if (strstr(kernel->name, "tiled") || strstr(kernel->name, "blocked")) return TILED;
    return -1;
}

int main(int argc, char **argv) {
    const char *const dim_names[] = {"m", "n", "k"};
    KfSelector *selector = NULL;
    KfQuery *query = NULL;
    KfPicker *picker = NULL;
    if (argc != 2) {
        fputs("give the path of a weight file\n", stderr);
        return 2;
    }

    // Add kf_query_device(query, "h100_sxm") when the file knows more than one device.
    int failed = kf_selector_load(argv[1], &selector) || kf_query_new("matmul", &query) ||
                 kf_query_label(query, "dtype", "f32") ||
                 kf_picker_new(selector, query, dim_names, 3, own_kernel, NULL, 0, &picker);

    for (int m = 1; m <= 256 && !failed; m *= 16) {
        const double dims[] = {(double)m, 512, 512};
        KfPick pick;
        failed = kf_picker_predict(picker, dims, 3, &pick, sizeof pick);
        if (failed) break;
        printf("m=%d: %s, %.1f us (%.1f to %.1f)\n", m, NAMES[pick.kernel], pick.time_us, pick.low_us, pick.high_us);
    }

    if (failed) fprintf(stderr, "%s\n", kf_last_error());
    kf_picker_free(picker);
    kf_query_free(query);
    kf_selector_free(selector);
    return failed ? 1 : 0;
}

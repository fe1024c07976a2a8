// bindings/c/examples/answers.rs, in C.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernelfleet.h"

static void ok(KfStatus status) {
    if (status != KF_STATUS_OK) {
        fprintf(stderr, "%s\n", kf_last_error());
        exit(1);
    }
}

static int32_t number(const KfKernel *kernel, void *user) {
    double block = kf_kernel_param(kernel, "block_m", 0);
    (void)user;
    return block < 128 ? (int32_t)(block + kf_kernel_param(kernel, "num_warps", 0)) : -1;
}

static double time_us(int32_t kernel, void *dims) {
    int m = (int)*(double *)dims;
    return kernel != 18 || m % 2 == 0 ? 20 + (kernel * 7 + m) % 13 : -1;
}

static uint64_t bits(double value) {
    uint64_t same;
    memcpy(&same, &value, sizeof same);
    return same;
}

static void show(const KfPick *pick) {
    const char *bases[] = {"measured", "in_range", "extrapolated", "new_candidate", "new_device"};
    printf("%d %s %" PRIx64 " %" PRIx64 " %" PRIx64 "\n", pick->kernel, bases[pick->basis], bits(pick->time_us),
           bits(pick->low_us), bits(pick->high_us));
}

static void show_notice(const KfNotice *notice, void *user) {
    (void)user;
    puts(notice->message);
}

int main(int argc, char **argv) {
    const char *const names[] = {"m", "n", "k"};
    KfSelector *selector;
    KfQuery *query;
    KfOptions *options;
    KfPicker *picker;
    KfTuner *tuner;
    double dims[3];
    char *text;

    ok(kf_selector_load(argv[argc - 1], &selector));
    ok(kf_query_new("matmul", &query));
    ok(kf_query_label(query, "dtype", "f32"));
    ok(kf_picker_new(selector, query, names, 3, number, NULL, 0, &picker));
    ok(kf_options_new(&options));
    ok(kf_options_seed(options, 7));
    ok(kf_options_exploration(options, KF_EXPLORATION_THOMPSON));
    ok(kf_options_capacity(options, 100));
    ok(kf_options_max_timings(options, 3));
    ok(kf_options_tolerance(options, 0.001));
    ok(kf_options_max_slowdown(options, 3));
    ok(kf_tuner_new(selector, query, names, 3, number, NULL, options, &tuner));
    kf_options_free(options);
    kf_query_free(query);
    kf_selector_free(selector);

    while (scanf("%lf %lf %lf", &dims[0], &dims[1], &dims[2]) == 3) {
        int32_t kernel, tried, winner;
        KfPick picks[3];
        size_t count;
        if (kf_picker_pick(picker, dims, 3, &kernel) != KF_STATUS_OK) {
            printf("error %s\n", kf_last_error());
            continue;
        }
        printf("pick %d\n", kernel);
        ok(kf_picker_predict(picker, dims, 3, picks, sizeof *picks));
        show(picks);
        ok(kf_picker_top(picker, dims, 3, picks, sizeof *picks, 3, &count));
        for (size_t at = 0; at < count; at++) show(&picks[at]);
        ok(kf_picker_explain(picker, dims, 3, &text));
        fputs(text, stdout);
        kf_string_free(text);

        ok(kf_tuner_explore(tuner, dims, 3, &tried));
        if (time_us(tried, dims) > 0) ok(kf_tuner_observe(tuner, dims, 3, tried, time_us(tried, dims)));
        ok(kf_tuner_measure(tuner, dims, 3, time_us, dims, &winner));
        ok(kf_tuner_pick(tuner, dims, 3, &kernel));
        printf("tuned %d %d %d\n", tried, winner, kernel);
        ok(kf_tuner_predict(tuner, dims, 3, picks, sizeof *picks));
        show(picks);
        ok(kf_tuner_notices(tuner, show_notice, NULL));
    }
    ok(kf_tuner_misses_csv(tuner, &text));
    fputs(text, stdout);
    kf_string_free(text);
    kf_tuner_free(tuner);
    kf_picker_free(picker);
    return 0;
}

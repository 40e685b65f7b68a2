/* A built accelerator plugin behind a small host, for tests and benchmarks. */
#ifndef LEVIN_TESTS_CPU_HARNESS_H
#define LEVIN_TESTS_CPU_HARNESS_H

#include <levin/accelerator.h>

typedef struct harness {
    levin_host host; /* First, so that the host's calls find the rest. */
    levin_run run;
    levin_value instructions, precision, composites;
    const levin_plugin *plugin;
    const levin_accelerator *table;
    void *self;
    levin_error error;
} harness;

/* Loads a plugin from $LEVIN_BUILD, creates it with the threads and options in `self`, and opens
 * it. */
levin_status harness_load(harness *self, const char *accelerator);
/* The same for the cpu accelerator, from scratch. */
levin_status harness_open(harness *self, const char *instructions, int threads);
void harness_close(harness *self);

#define SHAPED(type, ...)                                                                          \
    levin_tensor_of(NULL, type, LEVIN_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
#define FLOATS(...) SHAPED(LEVIN_F32, __VA_ARGS__)

/* These describe tensors and operations without data. */
levin_tensor image_of(int64_t samples, int64_t channels, int64_t height, int64_t width);
levin_op linear_of(int64_t rows, int64_t inputs, int64_t outputs, int transposed);
levin_op convolution_of(levin_tensor image, levin_tensor filters, int64_t stride, int64_t padding,
                        int64_t pool);

/* Uniform in [-1, 1), from a seed. */
float noise(uint64_t seed, int64_t position);

#endif

/* The operations and shapes on which the cuda accelerator is compared with the cpu one. */
#ifndef LEVIN_TESTS_GPU_CASES_H
#define LEVIN_TESTS_GPU_CASES_H

#include <levin/operation.h>

enum {
    REAL = 1, /* Between -2 and 2. */
    COARSE,   /* Halves between -1 and 1: products are exact in any precision, and maxima tie. */
    POSITIVE,
    INDEX, /* Below the case's `index_limit`. */
    DOUBLE,
    KIND = 15,
    IMAGE = 16 /* Added to a kind: channels last. */
};

typedef struct tensor_spec {
    int kind;
    int64_t shape[4]; /* Up to the first zero. */
} tensor_spec;

typedef struct test_case {
    const char *name; /* Starts with "large" if the case is slow on the stand-in. */
    int32_t code;
    tensor_spec inputs[LEVIN_OP_INPUTS], output;
    int64_t ints[3];
    double reals[5];
    int32_t activation, index_limit;
} test_case;

extern const test_case test_cases[];
extern const size_t test_case_count;

#endif

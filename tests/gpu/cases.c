/* Sizes straddle the kernels' quads, warps, stripes, slabs and tiles. */
#include "cases.h"

/* clang-format off */
#define R(...) {REAL, {__VA_ARGS__}}
#define C(...) {COARSE, {__VA_ARGS__}}
#define P(...) {POSITIVE, {__VA_ARGS__}}
#define I(...) {INDEX, {__VA_ARGS__}}
#define D(...) {DOUBLE, {__VA_ARGS__}}
#define RI(...) {REAL + IMAGE, {__VA_ARGS__}}
#define CI(...) {COARSE + IMAGE, {__VA_ARGS__}}
#define NONE {0}
#define TOTALS D(4)

const test_case test_cases[] = {
    {"linear", LEVIN_OP_LINEAR, {R(2, 35, 16), R(24, 16), R(24)}, R(2, 35, 24)},
    {"linear, odd sizes", LEVIN_OP_LINEAR, {R(5, 13), R(131, 13), R(131), R(5, 131)}, R(5, 131)},
    {"linear, odd outputs alone", LEVIN_OP_LINEAR, {R(9, 16), R(37, 16)}, R(9, 37)},
    {"linear, one of everything", LEVIN_OP_LINEAR, {R(1, 1), R(1, 1), P(1)}, R(1, 1)},
    {"linear, flipped with a residual", LEVIN_OP_LINEAR, {R(7, 11), R(11, 16), R(16), R(7, 16)}, R(7, 16), {1}},
    {"linear, flipped with gelu", LEVIN_OP_LINEAR, {C(130, 8), C(8, 35), R(35)}, R(130, 35), {1}, .activation = LEVIN_OP_GELU},
    {"linear with relu and a residual", LEVIN_OP_LINEAR, {C(6, 9), C(8, 9), C(8), R(6, 8)}, R(6, 8), .activation = LEVIN_OP_RELU},
    {"linear with tanh and no bias", LEVIN_OP_LINEAR, {C(6, 9), C(5, 9)}, R(6, 5), .activation = LEVIN_OP_TANH},
    {"convolution", LEVIN_OP_CONVOLUTION, {RI(2, 3, 7, 6), R(5, 3, 3, 3), R(5)}, RI(2, 5, 7, 6), {1, 1}},
    {"convolution, strided", LEVIN_OP_CONVOLUTION, {RI(1, 4, 9, 8), R(8, 4, 3, 2)}, RI(1, 8, 4, 4), {2, 0}},
    {"convolution with relu", LEVIN_OP_CONVOLUTION, {CI(3, 1, 6, 6), C(3, 1, 5, 5), C(3)}, RI(3, 3, 6, 6), {1, 2}, .activation = LEVIN_OP_RELU},
    {"max pool", LEVIN_OP_MAX_POOL, {CI(2, 5, 7, 6)}, RI(2, 5, 3, 3), {2, 2, 0}},
    {"max pool, overlapping", LEVIN_OP_MAX_POOL, {CI(2, 3, 7, 8)}, RI(2, 3, 4, 4), {3, 2, 1}},
    {"average pool", LEVIN_OP_AVERAGE_POOL, {RI(2, 3, 7, 8)}, RI(2, 3, 4, 4), {3, 2, 1}},
    {"average pool, with gaps", LEVIN_OP_AVERAGE_POOL, {RI(1, 2, 9, 8)}, RI(1, 2, 3, 3), {2, 3, 0}},
    {"embedding, many repeats", LEVIN_OP_EMBEDDING, {I(3, 45), R(7, 133)}, R(3, 45, 133), .index_limit = 7},
    {"embedding, unused entries", LEVIN_OP_EMBEDDING, {I(9), R(40, 8)}, R(9, 8), .index_limit = 40},
    {"layer norm", LEVIN_OP_LAYER_NORM, {P(2, 35, 133), R(133), R(133)}, R(2, 35, 133), .reals = {1e-5}},
    {"layer norm without a bias", LEVIN_OP_LAYER_NORM, {R(3, 8), R(8)}, R(3, 8), .reals = {0.1}},
    {"rms norm", LEVIN_OP_RMS_NORM, {R(9, 131), R(131)}, R(9, 131), .reals = {1e-6}},
    {"attention, one token", LEVIN_OP_ATTENTION, {R(1, 1, 12)}, R(1, 1, 4), {1}},
    {"attention, odd heads", LEVIN_OP_ATTENTION, {R(2, 7, 30)}, R(2, 7, 10), {2}},
    {"attention, three tiles", LEVIN_OP_ATTENTION, {R(1, 133, 192)}, R(1, 133, 64), {1}},
    {"attention, wide heads", LEVIN_OP_ATTENTION, {R(1, 66, 216)}, R(1, 66, 72), {1}},
    {"attention, wider than a tile", LEVIN_OP_ATTENTION, {R(2, 5, 396)}, R(2, 5, 132), {1}},
    {"relu", LEVIN_OP_RELU, {C(3, 345)}, R(3, 345)},
    {"gelu", LEVIN_OP_GELU, {R(3, 345)}, R(3, 345)},
    {"silu", LEVIN_OP_SILU, {R(3, 345)}, R(3, 345)},
    {"tanh", LEVIN_OP_TANH, {R(3, 345)}, R(3, 345)},
    {"sigmoid", LEVIN_OP_SIGMOID, {RI(2, 3, 4, 5)}, RI(2, 3, 4, 5)},
    {"dropout", LEVIN_OP_DROPOUT, {R(3, 345)}, R(3, 345), .reals = {0.3}},
    {"add", LEVIN_OP_ADD, {R(3, 345), R(3, 345)}, R(3, 345)},
    {"add, repeated", LEVIN_OP_ADD, {R(70, 3, 5), R(3, 5)}, R(70, 3, 5)},
    {"multiply", LEVIN_OP_MULTIPLY, {R(3, 345), R(3, 345)}, R(3, 345)},
    {"multiply, repeated", LEVIN_OP_MULTIPLY, {R(70, 15), R(15)}, R(70, 15)},
    {"copy to channels last", LEVIN_OP_COPY, {R(2, 3, 4, 5)}, RI(2, 3, 4, 5)},
    {"copy from channels last", LEVIN_OP_COPY, {RI(2, 7, 1, 5)}, R(2, 7, 1, 5)},
    {"concatenate", LEVIN_OP_CONCATENATE, {R(2, 3, 5), R(2, 4, 5)}, R(2, 7, 5), {1}},
    {"concatenate images", LEVIN_OP_CONCATENATE, {RI(2, 3, 4, 5), RI(2, 2, 4, 5)}, RI(2, 5, 4, 5), {1}},
    {"cross entropy", LEVIN_OP_CROSS_ENTROPY, {R(2, 5, 301), I(2, 5)}, TOTALS, .index_limit = 301},
    {"cross entropy, ties", LEVIN_OP_CROSS_ENTROPY, {C(270, 6), I(270)}, TOTALS, .index_limit = 6},
    {"squared error", LEVIN_OP_MEAN_SQUARED_ERROR, {R(3, 345), R(3, 345)}, TOTALS},
    {"scale and add", LEVIN_OP_SCALE_ADD, {R(1031)}, R(1031), .reals = {0.5, -3}},
    {"clear", LEVIN_OP_SCALE_ADD, {NONE}, R(1031)},
    {"sum of squares", LEVIN_OP_SUM_SQUARES, {R(2051)}, D(1)},
    {"gradient scale", LEVIN_OP_GRADIENT_SCALE, {D(1), D(1)}, R(1)},
    {"gradient scale, clipped", LEVIN_OP_GRADIENT_SCALE, {D(1), D(1)}, R(1), .reals = {0.01}},
    {"gradient scale, not clipped", LEVIN_OP_GRADIENT_SCALE, {D(1), D(1)}, R(1), .reals = {1000}},
    {"adam", LEVIN_OP_ADAM, {R(1031), P(1), R(1031), P(1031)}, R(1031), {3, 0}, {0.1, 0.2, 0.9, 0.999, 1e-3}},
    {"adamw", LEVIN_OP_ADAM, {R(1031), P(1), R(1031), P(1031)}, R(1031), {1, 1}, {0.1, 0.2, 0.8, 0.9, 1e-8}},
    {"sgd", LEVIN_OP_SGD, {R(1031), P(1)}, R(1031), {0}, {0.1, 0.2}},
    {"sgd with momentum", LEVIN_OP_SGD, {R(1031), P(1), R(1031)}, R(1031), {0}, {0.1, 0, 0.9}},
    {"sgd with nesterov", LEVIN_OP_SGD, {R(1031), P(1), R(1031)}, R(1031), {1}, {0.1, 0.2, 0.9}},

    /* GPT-2's and the cnn's sizes, at which the libraries choose their real kernels. */
    {"large linear", LEVIN_OP_LINEAR, {R(2048, 3072), R(3072, 768), R(768), R(2048, 768)}, R(2048, 768), {1}},
    {"large linear with gelu", LEVIN_OP_LINEAR, {C(2048, 768), C(768, 3072), C(3072)}, R(2048, 3072), {1}, .activation = LEVIN_OP_GELU},
    {"large vocabulary", LEVIN_OP_LINEAR, {R(256, 768), R(50257, 768)}, R(256, 50257)},
    {"large convolution", LEVIN_OP_CONVOLUTION, {RI(64, 32, 14, 14), R(64, 32, 3, 3), R(64)}, RI(64, 64, 14, 14), {1, 1}},
    {"large attention", LEVIN_OP_ATTENTION, {R(2, 1024, 2304)}, R(2, 1024, 768), {12}},
    {"large attention, wide heads", LEVIN_OP_ATTENTION, {R(2, 500, 768)}, R(2, 500, 256), {2}},
    {"large embedding", LEVIN_OP_EMBEDDING, {I(16, 1024), R(50257, 768)}, R(16, 1024, 768), .index_limit = 50257},
    {"large layer norm", LEVIN_OP_LAYER_NORM, {R(16384, 768), R(768), R(768)}, R(16384, 768), .reals = {1e-5}},
    {"large cross entropy", LEVIN_OP_CROSS_ENTROPY, {R(256, 50257), I(256)}, TOTALS, .index_limit = 50257},
    {"large sum of squares", LEVIN_OP_SUM_SQUARES, {R(5000003)}, D(1)},
};
/* clang-format on */

const size_t test_case_count = LEVIN_COUNT(test_cases);

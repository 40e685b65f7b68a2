/* Single-threaded convolution primitives of oneDNN 2 or 3, on channels-last images. */
#ifndef LEVIN_CPU_ONEDNN_H
#define LEVIN_CPU_ONEDNN_H

#include <levin/instruction.h>

/* In the order of their instructions. */
enum { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, DIRECTIONS };
/* A convolution's tensors, all dense. In the backward directions, some are gradients. */
enum { SRC, FILTERS, BIAS, DST, CONVOLUTION_ARGS };

/* Has no padding bytes, so it compares with memcmp. */
typedef struct convolution_shape {
    int64_t direction, has_bias;
    int64_t samples, groups, inputs, outputs; /* The channels are those of one group. */
    int64_t spatial_axes, src[3], filter[3], dst[3];
    levin_window window;
} convolution_shape;

typedef struct onednn onednn;
typedef struct onednn_primitive onednn_primitive;

/* Finds or creates a primitive, which lives as long as the library. Starts the library if
 * `*library` is NULL, so that a run without convolutions never does. */
levin_status onednn_primitive_for(onednn **library, const convolution_shape *shape,
                                  const onednn_primitive **primitive, levin_error *error);
/* A multiple of 64. */
int64_t onednn_scratch_bytes(const onednn_primitive *primitive);
/* Runs on the calling thread, and overwrites its results. Threads may share a primitive. */
levin_status onednn_run(const onednn_primitive *primitive, void *const data[CONVOLUTION_ARGS],
                        char *scratch, levin_error *error);
/* Ignores NULL. */
void onednn_destroy(onednn *library);

#endif

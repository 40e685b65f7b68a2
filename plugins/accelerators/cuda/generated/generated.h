/* Kernels that are generated for a graph, and compiled by NVRTC.
 *
 * Each is one of the files in templates/, specialised by a *variant*: the types of its views, their
 * number of axes, the vector width and, for a map, the program. Addresses, sizes, strides and real
 * constants are arguments. So layers of different sizes share a kernel, and so do batches. */
#ifndef LEVIN_CUDA_GENERATED_H
#define LEVIN_CUDA_GENERATED_H

#include "plugins/accelerators/cuda/gpu.h"
#include "plugins/common/loop_nest.h"
#include "sdk/support/buffer.h"

enum { MAX_OPTIONS = 6, MAX_CALL_AXES = LEVIN_MAX_AXES + 1, MAX_SCALARS = LEVIN_MAX_STEPS + 2 };

/* Types of views in scratch memory, after those of types.h. Each has at most 16 bytes. */
enum { TYPE_PARTIAL = LEVIN_BF16 + 1, TYPE_SORT_ITEM, SCRATCH_ITEM_BYTES = 16 };

typedef struct kernel_variant kernel_variant;

typedef struct kernel_template {
    const char *name; /* Of its kernel. */
    const unsigned char *text;
    const char *options[MAX_OPTIONS]; /* The macros that a variant's options become. */
    /* Optional. Defines further macros. */
    void (*define)(FILE *source, const kernel_variant *variant);
} kernel_template;

/* Everything that a kernel's source depends on. Its bytes are the kernel's key, up to the last step
 * in use, so it has no padding. */
struct kernel_variant {
    const kernel_template *template;
    int32_t options[MAX_OPTIONS];
    int32_t width; /* The elements in a vector. */
    int32_t wide;  /* Whether counting the items takes 64 bits. */
    int32_t views, axes, scalars, step_count;
    uint8_t types[LEVIN_MAX_VIEWS], accesses[LEVIN_MAX_VIEWS];
    levin_step steps[LEVIN_MAX_STEPS];
};

/* call.c: a variant and its arguments, which are added in the order that the template expects. */

typedef union kernel_scalar {
    int64_t integer;
    double f64;
    float f32;
} kernel_scalar;

typedef struct kernel_call {
    kernel_variant variant;
    void *data[LEVIN_MAX_VIEWS];
    kernel_scalar scalars[MAX_SCALARS];
    int64_t sizes[MAX_CALL_AXES], strides[MAX_CALL_AXES][LEVIN_MAX_VIEWS];
} kernel_call;

void call_add_view(kernel_call *call, void *data, int32_t type);
void call_add_integer(kernel_call *call, int64_t value);
/* Adds an axis of a nest, whose views are the call's first ones. `unit` elements make one item. */
void call_add_axis(kernel_call *call, const loop_nest *nest, int axis, int64_t unit);
/* Adds all its axes, and at least one, with `unit` for the innermost. */
void call_add_nest(kernel_call *call, const loop_nest *nest, int64_t unit);
void call_launch(gpu *self, kernel_call *call, int64_t blocks, int64_t splits);

/* Whether each run of `width` elements along a nest's innermost axis is contiguous in a view, and
 * as aligned as the first. */
int nest_has_vectors(const loop_nest *nest, int view, int width);
/* Gives a view the strides of a dense array. */
void nest_make_dense(loop_nest *nest, int view);

/* The least power of two that reaches `wanted`, as far as a block has the threads. */
static inline int64_t lanes_for(int64_t wanted)
{
    int64_t lanes = 1;
    while (lanes < wanted && lanes < BLOCK)
        lanes *= 2;
    return lanes;
}

/* source.c */

const char *type_name(int32_t type);
/* Text to free, or NULL without memory. */
char *source_write(const kernel_variant *variant);

/* modules.c */

/* The kernel of a variant. A dry run notes a new one for gpu_load_generated, and gives NULL. */
CUfunction generated_function(gpu *self, const kernel_variant *variant);

/* compiler.c */

typedef struct kernel_compiler kernel_compiler;

/* `capability` is ten times the card's major version, plus the minor. Close it with free. */
levin_status compiler_open(kernel_compiler **opened, int capability, levin_error *error);
/* Gives what cuModuleLoadData takes, from the cache on disk if it is there. Any thread. */
levin_status compiler_run(const kernel_compiler *self, const char *source, buffer *image,
                          levin_error *error);

/* scan.c */

/* Whether the first input is of reals or of integers. */
int accepts_numbers(const levin_instruction *instruction, precision arithmetic);
/* Sorts x along an axis into y, whose type is LEVIN_I64 for the positions, or TYPE_SORT_ITEM. */
void sort_lines(gpu *self, const levin_view *x, const levin_view *y, int axis);
/* Scratch memory for sort_items in the shape of x. Each line along the axis is contiguous. */
levin_view sort_items_like(gpu *self, const levin_view *x, int axis);

#endif

/* Pools, as instructions and as layers. kernels/pool.cuh gives their formulas. */
#include "packs.h"

/* A maximum's place in its window is kept as a number of the image's type, in which it is exact
 * for windows up to these sizes. */
enum { LARGEST_BF16_WINDOW = 16, LARGEST_WINDOW = 4096 };

/* `window` has the size, the stride, the padding and the kind. */
static pool_arguments arguments_of(pool_arguments window, levin_view image, levin_view pooled,
                                   void *places)
{
    window.samples = image.shape[0];
    window.channels = (int32_t)image.shape[1];
    window.height = (int32_t)image.shape[2];
    window.width = (int32_t)image.shape[3];
    window.pooled_height = (int32_t)pooled.shape[2];
    window.pooled_width = (int32_t)pooled.shape[3];
    window.image = matrix_of(image, window.channels);
    window.pooled = window.places = matrix_of(pooled, window.channels);
    window.places.data = window.maximum ? places : NULL;
    return window;
}

static int64_t pixel_blocks(const pool_arguments *a, int64_t height, int64_t width)
{
    return index_blocks(a->samples * height * width * divide_up(a->channels, PACK));
}

static void forward(gpu *self, pool_arguments a)
{
    launch_pool_forward(self, pixel_blocks(&a, a.pooled_height, a.pooled_width), 1, a);
}

static void backward(gpu *self, pool_arguments a)
{
    launch_pool_backward(self, pixel_blocks(&a, a.height, a.width), 1, a);
}

static int accepts(const levin_instruction *instruction, precision arithmetic)
{
    (void)arithmetic;
    const levin_window *window = &instruction->window;
    const int is_bf16 = instruction->inputs[0].type == LEVIN_BF16;
    return has_signature(instruction, "xx>xx") && window->stride[0] == window->stride[1] &&
           window->padding[0] == window->padding[1] && window->dilation[0] == 1 &&
           window->dilation[1] == 1 &&
           (instruction->reduction == LEVIN_REDUCE_SUM ||
            (instruction->reduction == LEVIN_REDUCE_MAX &&
             instruction->size <= (is_bf16 ? LARGEST_BF16_WINDOW : LARGEST_WINDOW)));
}

static pool_arguments window_of(const levin_instruction *instruction)
{
    return (pool_arguments){.size = instruction->size,
                            .stride = (int32_t)instruction->window.stride[0],
                            .padding = (int32_t)instruction->window.padding[0],
                            .maximum = instruction->reduction == LEVIN_REDUCE_MAX};
}

static void run_pool(gpu *self, const levin_instruction *instruction)
{
    forward(self, arguments_of(window_of(instruction), instruction->inputs[0],
                               instruction->outputs[0], data_of(output_of(instruction, 1))));
}

static void run_pool_gradient(gpu *self, const levin_instruction *instruction)
{
    backward(self, arguments_of(window_of(instruction), instruction->outputs[0],
                                instruction->inputs[0], data_of(input_of(instruction, 1))));
}

const instruction_kind pool_instruction = {accepts, run_pool};
const instruction_kind pool_gradient_instruction = {accepts, run_pool_gradient};

static int layer_needs(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    (void)arithmetic;
    if (op->code != LEVIN_OP_MAX_POOL)
        return 1;
    needs->saved_bytes = (uint64_t)levin_tensor_count(&op->output) * sizeof(float);
    return op->ints[0] <= LARGEST_WINDOW;
}

static pool_arguments layer_window(const levin_op *op)
{
    return (pool_arguments){.size = (int32_t)op->ints[0],
                            .stride = (int32_t)op->ints[1],
                            .padding = (int32_t)op->ints[2],
                            .maximum = op->code == LEVIN_OP_MAX_POOL,
                            .accumulate = accumulates(op, 0)};
}

static void layer_forward(gpu *self, const levin_op *op)
{
    forward(self, arguments_of(layer_window(op), view_of(&op->inputs[0]), view_of(&op->output),
                               saved_of(op)));
}

static void layer_backward(gpu *self, const levin_op *op)
{
    backward(self, arguments_of(layer_window(op), view_of(&op->input_gradients[0]),
                                view_of(&op->output_gradient), op->saved));
}

const operation pool_operation = {layer_needs, layer_forward, layer_backward};

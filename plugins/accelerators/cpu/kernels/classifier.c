/* The classifier: a linear layer and its cross-entropy, a block of rows at a time. Rows whose label
 * is skipped are left out of the blocks, so they cost nothing.
 *
 *   z = x W' + bias;  loss = logsumexp(z) - z[label];  dz = factor (softmax(z) - onehot(label))
 *   dx = dz W;  dW += dz' x;  dbias += colsum(dz) */
#include "plugins/accelerators/cpu/kernels/activations.h"
#include "plugins/accelerators/cpu/kernels/gemm.h"

#include <inttypes.h>

enum { X, WEIGHT, BIAS, LABELS, FACTORS };
enum { LOSSES, ANSWERS, X_GRADIENT, WEIGHT_GRADIENT, BIAS_GRADIENT, VIEWS };

/* A block has enough rows to pay for its three passes over the weight. */
enum { MOST_ROWS = 256 };
/* The logits of fewer classes are small, and the layers' kernels are as fast on them. */
enum { LEAST_CLASSES = 1024 };

typedef struct row_block {
    levin_view in[VIEWS], out[VIEWS];
    int64_t classes, width;
    float *x, *logits; /* The block's rows of each, which their gradients replace. */
    int64_t count, rows[MOST_ROWS];
} row_block;

static row_block empty_block(const levin_instruction *classifier)
{
    const levin_view *in = classifier->inputs;
    row_block block = {.classes = in[WEIGHT].shape[0], .width = in[X].shape[1]};
    memcpy(block.in, in, classifier->input_count * sizeof *in);
    memcpy(block.out, classifier->outputs, classifier->output_count * sizeof *in);
    return block;
}

static int accepts(const levin_instruction *classifier)
{
    const row_block block = empty_block(classifier);
    return block.in[X].type == LEVIN_F32 && is_float(&block.in[WEIGHT]) &&
           block.out[X_GRADIENT].type != LEVIN_BF16 && block.classes >= LEAST_CLASSES;
}

static int64_t x_floats(const levin_view *x)
{
    return round_up(min_i64(x->shape[0], MOST_ROWS) * x->shape[1], LINE_FLOATS);
}

static cpu_scratch compile(const levin_instruction *classifier, void *plan)
{
    (void)plan;
    const levin_view *in = classifier->inputs;
    const int64_t logits = min_i64(in[X].shape[0], MOST_ROWS) * in[WEIGHT].shape[0];
    return (cpu_scratch){float_bytes(x_floats(&in[X]) + logits), GEMM_SCRATCH_BYTES};
}

/* The position of `largest`, or of a NaN that precedes it. */
static int64_t position_of(const float *row, int64_t count, float largest)
{
    int64_t at = 0;
    while (at + 1 < count && row[at] < largest)
        at++;
    return at;
}

static void loss_task(const void *context, cpu_task task)
{
    const row_block *self = context;
    const levin_view *in = self->in, *out = self->out;
    const int64_t classes = self->classes;
    const cpu_range range = task_range(task, self->count, 1);
    for (int64_t i = range.begin; i < range.end; i++) {
        const int64_t row = self->rows[i], label = ((const int64_t *)in[LABELS].data)[row];
        float *z = self->logits + i * classes;
        if (in[BIAS].type)
            floats_store(z, in[BIAS].data, classes, 1);
        const float largest = row_max(z, classes), chosen = z[label];
        if (out[ANSWERS].type)
            ((int64_t *)out[ANSWERS].data)[row] = position_of(z, classes, largest);
        const double sum = sum_exponentials(z, classes, largest, in[FACTORS].type ? z : NULL);
        if (out[LOSSES].type)
            ((float *)out[LOSSES].data)[row] = (float)(log(sum) + ((double)largest - chosen));
        if (!in[FACTORS].type)
            continue;
        const float factor = ((const float *)in[FACTORS].data)[row], scale = (float)(factor / sum);
        for (int64_t j = 0; j < classes; j += LANES)
            vec_store_n(z + j, vec_load_n(z + j, classes - j) * scale, classes - j);
        z[label] -= factor;
    }
}

static void bias_gradient_task(const void *context, cpu_task task)
{
    const row_block *self = context;
    const cpu_range columns = task_range(task, self->classes, LINE_FLOATS);
    for (int64_t i = 0; i < self->count; i++)
        floats_store((float *)self->out[BIAS_GRADIENT].data + columns.begin,
                     self->logits + i * self->classes + columns.begin, columns.end - columns.begin,
                     1);
}

static void run_block(const thread_pool *threads, const row_block *self)
{
    const levin_view *in = self->in, *out = self->out;
    const int64_t count = self->count, classes = self->classes, width = self->width;
    const uint16_t *narrow = in[WEIGHT].type == LEVIN_BF16 ? in[WEIGHT].data : NULL;
    const matrix x = {self->x, width, 1}, dz = {self->logits, classes, 1};
    const matrix weight = {narrow ? NULL : in[WEIGHT].data, width, 1};
    for (int64_t i = 0; i < count; i++)
        floats_store(self->x + i * width, (const float *)in[X].data + self->rows[i] * width, width,
                     0);
    gemm_run(threads, &(gemm_args){count, classes, width, x, matrix_transposed(weight),
                                   self->logits, .b_bf16 = narrow});
    const int tasks = task_count(threads, count * classes);
    parallel_run(threads, tasks, loss_task, self);

    if (out[BIAS_GRADIENT].type)
        parallel_run(threads, tasks, bias_gradient_task, self);
    if (out[WEIGHT_GRADIENT].type)
        gemm_run(threads, &(gemm_args){classes, width, count, matrix_transposed(dz), x,
                                       out[WEIGHT_GRADIENT].data, .add = 1});
    if (!out[X_GRADIENT].type)
        return;
    gemm_run(threads, &(gemm_args){count, width, classes, dz, weight, self->x, .b_bf16 = narrow});
    for (int64_t i = 0; i < count; i++)
        floats_store((float *)out[X_GRADIENT].data + self->rows[i] * width, self->x + i * width,
                     width, 0);
}

static void skip_row(const row_block *self, int64_t row)
{
    const levin_view *out = self->out;
    if (out[LOSSES].type)
        ((float *)out[LOSSES].data)[row] = 0;
    if (out[ANSWERS].type)
        ((int64_t *)out[ANSWERS].data)[row] = -1;
    if (out[X_GRADIENT].type)
        floats_clear((float *)out[X_GRADIENT].data + row * self->width, self->width);
}

static levin_status execute(const thread_pool *threads, const levin_instruction *classifier,
                            const void *plan, levin_error *error)
{
    (void)plan;
    const levin_view *in = classifier->inputs;
    const int64_t *labels = in[LABELS].data;
    row_block block = empty_block(classifier);
    block.x = (float *)threads->shared;
    block.logits = block.x + x_floats(&in[X]);
    int64_t left = 0;
    for (int64_t row = 0; row < in[X].shape[0]; row++) {
        if (labels[row] >= block.classes)
            return levin_fail(error, LEVIN_INVALID,
                              "the label %" PRId64 " is outside 0 to %" PRId64 ". Check the data.",
                              labels[row], block.classes - 1);
        if (labels[row] < 0)
            skip_row(&block, row);
        left += labels[row] >= 0;
    }
    for (int64_t row = 0; left > 0; left -= block.count) {
        const int64_t even = divide_up(left, divide_up(left, MOST_ROWS));
        for (block.count = 0; block.count < even; row++)
            if (labels[row] >= 0)
                block.rows[block.count++] = row;
        run_block(threads, &block);
    }
    return LEVIN_OK;
}

const instruction_kernel PER_ISA(classifier) = {0, accepts, compile, execute};

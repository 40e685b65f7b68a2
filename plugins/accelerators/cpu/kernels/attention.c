/* Causal self-attention, one head at a time.
 *
 *   P = softmax(scale Q K'), over keys up to the query;  Y = P V
 *   dV = P' dY;  dP = dY V';  dS = scale P (dP - rowsum(P dP));  dQ = dS K;  dK = dS' Q
 *
 * P exists only for one block of queries, and backward recomputes it. */
#include "plugins/accelerators/cpu/kernels/activations.h"
#include "plugins/accelerators/cpu/kernels/gemm.h"

/* Queries per block: a multiple of TILE_ROWS, so that no tile straddles two blocks. */
enum { QUERY_BLOCK = 48 };

typedef struct head {
    int64_t tokens, size;
    int64_t width;  /* Of all heads together. */
    int64_t stride; /* Of score rows; not a power of two, to avoid cache set conflicts. */
    int64_t padded; /* `size`, in whole panels. */
    float scale;
    matrix q, k, v;
    /* Scratch memory. Panels are of the matrix named, or of its transpose. */
    float *k_transposed, *v_panels, *probs;
    float *k_panels, *dscores, *block_panels, *dk, *dv;
} head;

/* Lays out the scratch memory, if there is any, and returns its size in floats. */
static int64_t head_layout(head *self, const levin_op *op, float *scratch)
{
    const int64_t tokens = op->output.shape[1], width = op->output.shape[2];
    const int64_t size = width / op->ints[0];
    *self = (head){tokens,
                   size,
                   width,
                   (divide_up(tokens, PANEL) | 1) * PANEL,
                   round_up(size, PANEL),
                   (float)(1 / sqrt((double)size))};
    const int64_t whole = self->padded * round_up(tokens, PANEL),
                  block = QUERY_BLOCK * self->stride;
    float **const buffers[] = {&self->k_transposed, &self->v_panels, &self->probs,
                               &self->k_panels,     &self->dscores,  &self->block_panels,
                               &self->dk,           &self->dv};
    const int64_t counts[] = {whole, whole, block, whole, block, QUERY_BLOCK * self->padded,
                              whole, whole};
    int64_t used = 0;
    for (size_t i = 0; i < LEVIN_COUNT(buffers); used += counts[i++])
        *buffers[i] = scratch ? scratch + used : NULL;
    return used;
}

/* The offset of head `index`, counted over all samples, in rows of `widths` times the width. */
static int64_t head_offset(const head *self, int64_t index, int64_t widths)
{
    const int64_t heads = self->width / self->size;
    return index / heads * self->tokens * widths * self->width + index % heads * self->size;
}

static void head_select(head *self, const levin_op *op, int64_t index)
{
    self->q = (matrix){(const float *)op->inputs[0].data + head_offset(self, index, 3),
                       3 * self->width, 1};
    self->k = submatrix(self->q, 0, self->width);
    self->v = submatrix(self->k, 0, self->width);
    gemm_pack(self->k_transposed, matrix_transposed(self->k), self->size, self->tokens);
}

static int describe(const levin_op *op, levin_op_needs *needs)
{
    (void)op;
    needs->tensors = 1;
    return 1;
}

static cpu_scratch scratch(const levin_op *op)
{
    head plan;
    return (cpu_scratch){.local_bytes = float_bytes(head_layout(&plan, op, NULL))};
}

/* scores = a[block] transposed, for the keys that the block may attend to. */
static void dot_with_keys(const head *self, cpu_range block, matrix a, const float *transposed,
                          float *scores)
{
    for (int64_t i = block.begin; i < block.end; i += TILE_ROWS) {
        const matrix rows = submatrix(a, i, 0);
        const int64_t visible = min_i64(i + TILE_ROWS, block.end);
        for (int64_t j = 0; j < visible; j += PANEL)
            gemm_tile(&rows, transposed + j * self->size, self->size,
                      scores + (i - block.begin) * self->stride + j, self->stride, block.end - i,
                      min_i64(round_up(visible - j, LANES), PANEL), 0);
    }
}

/* to[block] (+)= probs panels. */
static void sum_over_keys(const head *self, cpu_range block, const float *probs,
                          const float *panels, float *to, int64_t stride, int add)
{
    for (int64_t j = 0; j < self->size; j += PANEL) {
        for (int64_t i = block.begin; i < block.end; i += TILE_ROWS) {
            const matrix rows = {probs + (i - block.begin) * self->stride, self->stride, 1};
            gemm_tile(&rows, panels + j * self->tokens, min_i64(i + TILE_ROWS, block.end),
                      to + i * stride + j, stride, block.end - i, self->size - j, add);
        }
    }
}

/* sums += probs' from[block]. */
static void sum_over_queries(const head *self, cpu_range block, const float *probs, matrix from,
                             float *sums)
{
    const int64_t count = block.end - block.begin;
    gemm_pack(self->block_panels, submatrix(from, block.begin, 0), count, self->size);
    for (int64_t i = 0; i < block.end; i += TILE_ROWS) {
        const int64_t skipped = max_i64(i - block.begin, 0);
        const matrix rows = {probs + skipped * self->stride + i, 1, self->stride};
        /* The block that holds a key is the first to write its sum. */
        for (int64_t j = 0; j < self->size; j += PANEL)
            gemm_tile(&rows, self->block_panels + j * count + skipped * PANEL, count - skipped,
                      sums + i * self->padded + j, self->padded, block.end - i, PANEL,
                      i < block.begin);
    }
}

/* Zeroes the masked entries that tiles on the diagonal read. */
static void clear_masked(float *row, int64_t query, cpu_range block)
{
    const int64_t read = min_i64(round_up(query + 1, TILE_ROWS), block.end);
    for (int64_t j = round_up(query + 1, LANES); j < read; j += LANES)
        vec_store(row + j, (vec){0});
}

/* P for one block. Each loop covers all rows before the next, for instruction-level parallelism. */
static void block_softmax(const head *self, cpu_range block)
{
    dot_with_keys(self, block, self->q, self->k_transposed, self->probs);
    float row_stats[QUERY_BLOCK];
    const float scale = self->scale;
    const int64_t count = block.end - block.begin, stride = self->stride;
    float *probs = self->probs;
    for (int64_t i = 0; i < count; i++)
        row_stats[i] = row_max(probs + i * stride, block.begin + i + 1);
    for (int64_t i = 0; i < count; i++) {
        float *row = probs + i * stride;
        const int64_t visible = block.begin + i + 1;
        const vec largest = vec_splat(row_stats[i]);
        vec sum = {0};
        for (int64_t j = 0; j < visible; j += LANES) {
            const vec weight =
                vec_fill(vec_exp((vec_load(row + j) - largest) * scale), visible - j, 0);
            vec_store(row + j, weight);
            sum += weight;
        }
        row_stats[i] = 1 / vec_sum(sum);
    }
    for (int64_t i = 0; i < count; i++) {
        float *row = probs + i * stride;
        const vec factor = vec_splat(row_stats[i]);
        for (int64_t j = 0; j <= block.begin + i; j += LANES)
            vec_store(row + j, vec_load(row + j) * factor);
        clear_masked(row, block.begin + i, block);
    }
}

/* dS = scale P (dP - rowsum(P dP)), in place of dP. */
static void block_softmax_backward(const head *self, cpu_range block)
{
    const float scale = self->scale;
    for (int64_t i = block.begin; i < block.end; i++) {
        const float *probs = self->probs + (i - block.begin) * self->stride;
        float *row = self->dscores + (i - block.begin) * self->stride;
        vec sum = {0};
        for (int64_t j = 0; j <= i; j += LANES)
            sum = vec_fma(vec_load(probs + j), vec_load(row + j), sum);
        const float mean = vec_sum(sum);
        for (int64_t j = 0; j <= i; j += LANES)
            vec_store(row + j, vec_load(probs + j) * (vec_load(row + j) - mean) * scale);
        clear_masked(row, i, block);
    }
}

static cpu_range heads_of(const levin_op *op, cpu_task task)
{
    return task_range(task, op->output.shape[0] * op->ints[0], 1);
}

static void forward_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const cpu_range heads = heads_of(op, task);
    head self;
    (void)head_layout(&self, op, task.scratch);
    for (int64_t index = heads.begin; index < heads.end; index++) {
        head_select(&self, op, index);
        gemm_pack(self.v_panels, self.v, self.tokens, self.size);
        float *y = (float *)op->output.data + head_offset(&self, index, 1);
        for (int64_t top = 0; top < self.tokens; top += QUERY_BLOCK) {
            const cpu_range block = {top, min_i64(top + QUERY_BLOCK, self.tokens)};
            block_softmax(&self, block);
            sum_over_keys(&self, block, self.probs, self.v_panels, y, self.width, 0);
        }
    }
}

static void head_backward(const head *self, matrix dy, float *dq, int add)
{
    float *v_transposed = self->v_panels;
    gemm_pack(v_transposed, matrix_transposed(self->v), self->size, self->tokens);
    gemm_pack(self->k_panels, self->k, self->tokens, self->size);
    for (int64_t top = 0; top < self->tokens; top += QUERY_BLOCK) {
        const cpu_range block = {top, min_i64(top + QUERY_BLOCK, self->tokens)};
        block_softmax(self, block);
        sum_over_queries(self, block, self->probs, dy, self->dv);
        dot_with_keys(self, block, dy, v_transposed, self->dscores);
        block_softmax_backward(self, block);
        sum_over_keys(self, block, self->dscores, self->k_panels, dq, 3 * self->width, add);
        sum_over_queries(self, block, self->dscores, self->q, self->dk);
    }
    for (int64_t token = 0; token < self->tokens; token++) {
        float *row = dq + token * 3 * self->width;
        floats_store(row + self->width, self->dk + token * self->padded, self->size, add);
        floats_store(row + 2 * self->width, self->dv + token * self->padded, self->size, add);
    }
}

static void backward_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const cpu_range heads = heads_of(op, task);
    head self;
    (void)head_layout(&self, op, task.scratch);
    for (int64_t index = heads.begin; index < heads.end; index++) {
        head_select(&self, op, index);
        const float *dy = (const float *)op->output_gradient.data + head_offset(&self, index, 1);
        float *dq = (float *)op->input_gradients[0].data + head_offset(&self, index, 3);
        head_backward(&self, (matrix){dy, self.width, 1}, dq, accumulates(op, 0));
    }
}

static int tasks_for(const thread_pool *threads, const levin_op *op)
{
    return task_count(threads, levin_tensor_count(&op->output) * op->output.shape[1] / LANES);
}

static void forward(const thread_pool *threads, const levin_op *op)
{
    parallel_run(threads, tasks_for(threads, op), forward_task, op);
}

static void backward(const thread_pool *threads, const levin_op *op)
{
    if (op->input_gradients[0].type)
        parallel_run(threads, tasks_for(threads, op), backward_task, op);
}

const cpu_kernel PER_ISA(attention) = {
    .describe = describe, .scratch = scratch, .forward = forward, .backward = backward};

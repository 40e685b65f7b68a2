/* Attention, one head at a time, for the instruction and for the 1.0 operation.
 *
 *   P = softmax(scale Q K' + mask), over the keys that a query sees;  Y = P V
 *   dV = P' dY;  dP = dY V';  dS = scale P (dP - rowsum(P dP));  dQ = dS K;  dK = dS' Q
 *
 * P exists only for one block of queries, and backward recomputes it. */
#include "plugins/accelerators/cpu/kernels/functions.h"
#include "plugins/accelerators/cpu/kernels/gemm.h"

/* Queries per block: a multiple of TILE_ROWS, so that no tile straddles two blocks. */
enum { QUERY_BLOCK = 48 };

/* A tensor [samples, heads, tokens, features]. Absent if `data` is NULL. */
typedef struct operand {
    float *data;
    int64_t strides[4];
} operand;

typedef struct attention {
    int64_t samples, heads, groups, queries, keys;
    int64_t size, value_size; /* The features of a key and of a value. */
    float scale;
    int causal, add; /* `add` accumulates the gradients. */
    operand q, k, v, mask, y, dy, dq, dk, dv;
    float *logs; /* Optional. */
} attention;

/* One task's state. */
typedef struct head {
    attention of;
    int64_t stride; /* Of score rows; not a power of two, to avoid cache set conflicts. */
    int64_t sample, index;
    int64_t summed; /* The keys for which `dk` and `dv` hold sums so far. */
    /* Scratch memory. Panels are of the matrix named, or of its transpose. */
    float *k_transposed, *v_panels, *probs;
    float *k_panels, *dscores, *block_panels, *dk, *dv;
} head;

/* Lays out the scratch memory, if there is any, and returns its size in floats. */
static int64_t head_layout(head *self, const attention *of, float *scratch)
{
    *self = (head){*of, (divide_up(of->keys, PANEL) | 1) * PANEL};
    const int64_t padded = round_up(max_i64(of->size, of->value_size), PANEL);
    const int64_t whole = padded * round_up(of->keys, PANEL), block = QUERY_BLOCK * self->stride;
    float **const buffers[] = {&self->k_transposed, &self->v_panels, &self->probs,
                               &self->k_panels,     &self->dscores,  &self->block_panels,
                               &self->dk,           &self->dv};
    const int64_t counts[] = {whole, whole, block, whole, block, QUERY_BLOCK * padded,
                              whole, whole};
    int64_t used = 0;
    for (size_t i = 0; i < LEVIN_COUNT(buffers); used += counts[i++])
        *buffers[i] = scratch ? scratch + used : NULL;
    return used;
}

static void head_select(head *self, int64_t index)
{
    self->sample = index / self->of.heads;
    self->index = index % self->of.heads;
}

/* The present head's part of a tensor with a row for each query. */
static float *of_head(const head *self, const operand *tensor)
{
    return tensor->data + self->sample * tensor->strides[0] + self->index * tensor->strides[1];
}

/* Its group's part of a tensor with a row for each key. */
static float *of_group(const head *self, const operand *tensor)
{
    const int64_t group = self->index / (self->of.heads / self->of.groups);
    return tensor->data + self->sample * tensor->strides[0] + group * tensor->strides[1];
}

static matrix query_rows(const head *self, const operand *tensor)
{
    return (matrix){of_head(self, tensor), tensor->strides[2], 1};
}

static matrix key_rows(const head *self, const operand *tensor)
{
    return (matrix){of_group(self, tensor), tensor->strides[2], 1};
}

/* The number of keys that the queries before `end` see. */
INLINE int64_t visible_before(const head *self, int64_t end)
{
    return self->of.causal ? min_i64(end, self->of.keys) : self->of.keys;
}

/* The same for the tile of a block that starts at query `top`. */
INLINE int64_t visible_to_tile(const head *self, cpu_range block, int64_t top)
{
    return visible_before(self, min_i64(top + TILE_ROWS, block.end));
}

/* scores = a[block] transposed, for the keys that the block sees. */
static void dot_with_keys(const head *self, cpu_range block, matrix a, const float *transposed,
                          int64_t size, float *scores)
{
    for (int64_t i = block.begin; i < block.end; i += TILE_ROWS) {
        const matrix rows = submatrix(a, i, 0);
        const int64_t visible = visible_to_tile(self, block, i);
        for (int64_t j = 0; j < visible; j += PANEL)
            gemm_tile(&rows, transposed + j * size, size,
                      scores + (i - block.begin) * self->stride + j, self->stride, block.end - i,
                      min_i64(round_up(visible - j, LANES), PANEL), 0);
    }
}

/* result[block] (+)= probs panels. */
static void sum_over_keys(const head *self, cpu_range block, const float *probs,
                          const float *panels, int64_t size, const operand *result, int add)
{
    float *to = of_head(self, result);
    const int64_t stride = result->strides[2];
    for (int64_t j = 0; j < size; j += PANEL) {
        for (int64_t i = block.begin; i < block.end; i += TILE_ROWS) {
            const matrix rows = {probs + (i - block.begin) * self->stride, self->stride, 1};
            gemm_tile(&rows, panels + j * self->of.keys, visible_to_tile(self, block, i),
                      to + i * stride + j, stride, block.end - i, size - j, add);
        }
    }
}

/* sums += probs' from[block]. The first block that sees a key writes its sum. */
static void sum_over_queries(const head *self, cpu_range block, const float *probs, matrix from,
                             int64_t size, float *sums)
{
    const int64_t count = block.end - block.begin, padded = round_up(size, PANEL);
    const int64_t visible = visible_before(self, block.end);
    gemm_pack(self->block_panels, submatrix(from, block.begin, 0), count, size);
    for (int64_t i = 0; i < visible; i += TILE_ROWS) {
        const int64_t skipped = self->of.causal ? max_i64(i - block.begin, 0) : 0;
        const matrix rows = {probs + skipped * self->stride + i, 1, self->stride};
        for (int64_t j = 0; j < size; j += PANEL)
            gemm_tile(&rows, self->block_panels + j * count + skipped * PANEL, count - skipped,
                      sums + i * padded + j, padded, visible - i, PANEL, i < self->summed);
    }
}

/* Zeroes the entries that a query does not see, but that its tile reads. */
INLINE void clear_unseen(const head *self, float *row, int64_t query, cpu_range block)
{
    const int64_t read = visible_to_tile(self, block, query / TILE_ROWS * TILE_ROWS);
    for (int64_t j = round_up(visible_before(self, query + 1), LANES); j < read; j += LANES)
        vec_store(row + j, (vec){0});
}

/* scores = scale scores + mask. */
static void block_mask(const head *self, cpu_range block)
{
    const operand *mask = &self->of.mask;
    const float *masks = mask->data ? of_head(self, mask) : NULL;
    const int64_t step = mask->strides[3];
    const vec scale = vec_splat(self->of.scale);
    for (int64_t i = block.begin; i < block.end; i++) {
        float *row = self->probs + (i - block.begin) * self->stride;
        const int64_t visible = visible_before(self, i + 1), first = i * mask->strides[2];
        for (int64_t j = 0; j < visible; j += LANES) {
            const vec added =
                masks ? vec_load_strided(masks + first + j * step, step, visible - j) : (vec){0};
            vec_store(row + j, vec_fma(vec_load(row + j), scale, added));
        }
    }
}

/* Turns a block's Q K' into P, and gives the logs of its denominators unless `logs` is NULL. Each
 * loop covers all rows before the next, for instruction-level parallelism. */
static void block_softmax(const head *self, cpu_range block, float *logs)
{
    /* A positive scale keeps the order of the scores, so without a mask it needs no pass. */
    const int scaled = self->of.mask.data || !(self->of.scale > 0);
    if (scaled)
        block_mask(self, block);
    const float scale = scaled ? 1 : self->of.scale;
    const int64_t count = block.end - block.begin, stride = self->stride;
    float largest[QUERY_BLOCK], sums[QUERY_BLOCK], *probs = self->probs;
    for (int64_t i = 0; i < count; i++) {
        largest[i] = row_max(probs + i * stride, visible_before(self, block.begin + i + 1));
        largest[i] = largest[i] == -INFINITY ? 0 : largest[i];
    }
    for (int64_t i = 0; i < count; i++) {
        float *row = probs + i * stride;
        const int64_t visible = visible_before(self, block.begin + i + 1);
        const vec shift = vec_splat(largest[i]);
        vec sum = {0};
        for (int64_t j = 0; j < visible; j += LANES) {
            const vec weight =
                vec_fill(vec_exp((vec_load(row + j) - shift) * scale), visible - j, 0);
            vec_store(row + j, weight);
            sum += weight;
        }
        sums[i] = vec_sum(sum);
    }
    for (int64_t i = 0; i < count; i++) {
        float *row = probs + i * stride;
        const int64_t visible = visible_before(self, block.begin + i + 1);
        const vec factor = vec_splat(sums[i] == 0 ? 0 : 1 / sums[i]);
        for (int64_t j = 0; j < visible; j += LANES)
            vec_store(row + j, vec_load(row + j) * factor);
        clear_unseen(self, row, block.begin + i, block);
    }
    for (int64_t i = 0; logs && i < count; i += LANES) {
        const vec log_sum = vec_log(vec_load_n(sums + i, count - i));
        vec_store_n(logs + i, vec_load_n(largest + i, count - i) * scale + log_sum, count - i);
    }
}

/* dS = scale P (dP - rowsum(P dP)), in place of dP. */
static void block_softmax_backward(const head *self, cpu_range block)
{
    const float scale = self->of.scale;
    for (int64_t i = block.begin; i < block.end; i++) {
        const float *probs = self->probs + (i - block.begin) * self->stride;
        float *row = self->dscores + (i - block.begin) * self->stride;
        const int64_t visible = visible_before(self, i + 1);
        vec sum = {0};
        for (int64_t j = 0; j < visible; j += LANES)
            sum = vec_fma(vec_load(probs + j), vec_load(row + j), sum);
        const float mean = vec_sum(sum);
        for (int64_t j = 0; j < visible; j += LANES)
            vec_store(row + j, vec_load(probs + j) * (vec_load(row + j) - mean) * scale);
        clear_unseen(self, row, i, block);
    }
}

/* One query, as in generating text, reads K and V where they lie. It stops at the last key that it
 * sees, since the rest of a key and value cache is masked. */
static void attend_one_query(head self, float *log)
{
    attention *of = &self.of;
    const float *mask = of->mask.data ? of_head(&self, &of->mask) : NULL;
    of->keys = visible_before(&self, 1);
    while (mask && of->keys > 1 && mask[(of->keys - 1) * of->mask.strides[3]] == -INFINITY)
        of->keys--;
    const cpu_task alone = {0, 1};
    gemm_thin_task(&(gemm_args){1, of->keys, of->size, query_rows(&self, &of->q),
                                matrix_transposed(key_rows(&self, &of->k)), self.probs},
                   alone);
    block_softmax(&self, (cpu_range){0, 1}, log);
    gemm_thin_task(&(gemm_args){1, of->value_size, of->keys, (matrix){self.probs, self.stride, 1},
                                key_rows(&self, &of->v), of_head(&self, &of->y)},
                   alone);
}

static void forward_task(const void *context, cpu_task task)
{
    const attention *of = context;
    const cpu_range heads = task_range(task, of->samples * of->heads, 1);
    head self;
    (void)head_layout(&self, of, task.scratch);
    for (int64_t index = heads.begin; index < heads.end; index++) {
        head_select(&self, index);
        if (of->queries == 1) {
            attend_one_query(self, of->logs ? of->logs + index : NULL);
            continue;
        }
        if (index == heads.begin || index % (of->heads / of->groups) == 0) {
            gemm_pack(self.k_transposed, matrix_transposed(key_rows(&self, &of->k)), of->size,
                      of->keys);
            gemm_pack(self.v_panels, key_rows(&self, &of->v), of->keys, of->value_size);
        }
        for (int64_t top = 0; top < of->queries; top += QUERY_BLOCK) {
            const cpu_range block = {top, min_i64(top + QUERY_BLOCK, of->queries)};
            dot_with_keys(&self, block, query_rows(&self, &of->q), self.k_transposed, of->size,
                          self.probs);
            block_softmax(&self, block, of->logs ? of->logs + index * of->queries + top : NULL);
            sum_over_keys(&self, block, self.probs, self.v_panels, of->value_size, &of->y, 0);
        }
    }
}

static void head_backward(head *self)
{
    const attention *of = &self->of;
    const matrix q = query_rows(self, &of->q), dy = query_rows(self, &of->dy);
    for (int64_t top = 0; top < of->queries; top += QUERY_BLOCK) {
        const cpu_range block = {top, min_i64(top + QUERY_BLOCK, of->queries)};
        dot_with_keys(self, block, q, self->k_transposed, of->size, self->probs);
        block_softmax(self, block, NULL);
        sum_over_queries(self, block, self->probs, dy, of->value_size, self->dv);
        dot_with_keys(self, block, dy, self->v_panels, of->value_size, self->dscores);
        block_softmax_backward(self, block);
        sum_over_keys(self, block, self->dscores, self->k_panels, of->size, &of->dq, of->add);
        sum_over_queries(self, block, self->dscores, q, of->size, self->dk);
        self->summed = max_i64(self->summed, visible_before(self, block.end));
    }
}

/* Stores a group's dK or dV. A key that no query sees has no gradient. */
static void sums_store(const head *self, float *sums, int64_t size, const operand *result)
{
    const int64_t padded = round_up(size, PANEL);
    float *to = of_group(self, result);
    floats_clear(sums + self->summed * padded, (self->of.keys - self->summed) * padded);
    for (int64_t key = 0; key < self->of.keys; key++)
        floats_store(to + key * result->strides[2], sums + key * padded, size, self->of.add);
}

/* Tasks take whole groups, whose heads add to the same dK and dV. */
static void backward_task(const void *context, cpu_task task)
{
    const attention *of = context;
    const int64_t shared = of->heads / of->groups;
    const cpu_range heads = task_range(task, of->samples * of->heads, shared);
    head self;
    (void)head_layout(&self, of, task.scratch);
    for (int64_t first = heads.begin; first < heads.end; first += shared) {
        head_select(&self, first);
        const matrix k = key_rows(&self, &of->k), v = key_rows(&self, &of->v);
        gemm_pack(self.k_transposed, matrix_transposed(k), of->size, of->keys);
        gemm_pack(self.v_panels, matrix_transposed(v), of->value_size, of->keys);
        gemm_pack(self.k_panels, k, of->keys, of->size);
        self.summed = 0;
        for (int64_t index = first; index < first + shared; index++) {
            head_select(&self, index);
            head_backward(&self);
        }
        sums_store(&self, self.dk, of->size, &of->dk);
        sums_store(&self, self.dv, of->value_size, &of->dv);
    }
}

static cpu_scratch scratch_for(attention of)
{
    head plan;
    return (cpu_scratch){.local_bytes = float_bytes(head_layout(&plan, &of, NULL))};
}

static void attend(const thread_pool *threads, attention of, task_function function)
{
    const int64_t cycles = of.samples * of.heads * of.queries * of.keys * of.size / LANES;
    parallel_run(threads, task_count(threads, cycles), function, &of);
}

/* The 1.0 operation is causal self-attention, with q, k and v side by side in one tensor. */

/* Part `part` of the `parts` in a dense [samples, tokens, parts, heads, size]. */
static operand packed(const levin_op *op, const levin_tensor *tensor, int64_t part, int64_t parts)
{
    const int64_t tokens = op->output.shape[1], width = op->output.shape[2];
    return (operand){floats(tensor) ? floats(tensor) + part * width : NULL,
                     {tokens * parts * width, width / op->ints[0], parts * width, 1}};
}

static attention attention_of_op(const levin_op *op)
{
    const int64_t heads = op->ints[0], tokens = op->output.shape[1];
    const int64_t size = op->output.shape[2] / heads;
    const levin_tensor *x = &op->inputs[0], *dx = &op->input_gradients[0];
    return (attention){op->output.shape[0],
                       heads,
                       heads,
                       tokens,
                       tokens,
                       size,
                       size,
                       (float)(1 / sqrt((double)size)),
                       .causal = 1,
                       .add = accumulates(op, 0),
                       .q = packed(op, x, 0, 3),
                       .k = packed(op, x, 1, 3),
                       .v = packed(op, x, 2, 3),
                       .y = packed(op, &op->output, 0, 1),
                       .dy = packed(op, &op->output_gradient, 0, 1),
                       .dq = packed(op, dx, 0, 3),
                       .dk = packed(op, dx, 1, 3),
                       .dv = packed(op, dx, 2, 3)};
}

static int describe(const levin_op *op, levin_op_needs *needs)
{
    (void)op;
    needs->tensors = 1;
    return 1;
}

static cpu_scratch scratch(const levin_op *op)
{
    return scratch_for(attention_of_op(op));
}

static void forward(const thread_pool *threads, const levin_op *op)
{
    attend(threads, attention_of_op(op), forward_task);
}

static void backward(const thread_pool *threads, const levin_op *op)
{
    if (op->input_gradients[0].type)
        attend(threads, attention_of_op(op), backward_task);
}

const cpu_kernel PER_ISA(attention) = {
    .describe = describe, .scratch = scratch, .forward = forward, .backward = backward};

static operand operand_of(const levin_view *view)
{
    const int64_t *strides = view->strides;
    return (operand){view->type ? view->data : NULL,
                     {strides[0], strides[1], strides[2], strides[3]}};
}

static attention attention_of_instruction(const levin_instruction *instruction)
{
    const levin_view *in = instruction->inputs, *out = instruction->outputs;
    const int64_t *q = in[0].shape, *v = in[2].shape;
    attention of = {q[0],
                    q[1],
                    v[1],
                    q[2],
                    v[2],
                    q[3],
                    v[3],
                    (float)instruction->scale,
                    instruction->causal,
                    .q = operand_of(&in[0]),
                    .k = operand_of(&in[1]),
                    .v = operand_of(&in[2])};
    if (instruction->input_count > 3)
        of.mask = operand_of(&in[3]);
    if (instruction->code == LEVIN_INSTRUCTION_ATTENTION) {
        of.y = operand_of(&out[0]);
        of.logs = operand_of(&out[1]).data;
    } else {
        of.dy = operand_of(&in[6]);
        of.dq = operand_of(&out[0]);
        of.dk = operand_of(&out[1]);
        of.dv = operand_of(&out[2]);
    }
    return of;
}

static cpu_scratch compile(const levin_instruction *instruction, void *plan)
{
    (void)plan;
    return scratch_for(attention_of_instruction(instruction));
}

static levin_status execute(const thread_pool *threads, const levin_instruction *instruction,
                            const void *plan, levin_error *error)
{
    (void)plan, (void)error;
    attend(threads, attention_of_instruction(instruction),
           instruction->code == LEVIN_INSTRUCTION_ATTENTION ? forward_task : backward_task);
    return LEVIN_OK;
}

const instruction_kernel PER_ISA(masked_attention) = {0, NULL, compile, execute};

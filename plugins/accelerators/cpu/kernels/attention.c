/* Causal attention, a head at a time. Scores exist only for a band of queries, and only up to the
 * diagonal; backward computes them again. */
#include "plugins/accelerators/cpu/kernels/functions.h"
#include "plugins/accelerators/cpu/kernels/matrix.h"

/* Queries at a time: a multiple of TILE_ROWS, so that no tile straddles two bands. */
enum { BAND = 48 };

typedef struct head {
    int64_t tokens, size;
    int64_t width;  /* Of all heads together. */
    int64_t stride; /* Between rows of scores; not a power of two, which would crowd a cache set. */
    int64_t padded; /* `size`, in whole panels. */
    float scale;
    matrix q, k, v;
    /* Scratch memory. Panels are of the matrix named, or of its transpose. */
    float *k_transposed, *v_panels, *weights;
    float *k_panels, *slopes, *band_panels, *dk, *dv;
} head;

/* Lays out the scratch memory, if there is any, and returns its size in floats. */
static int64_t head_plan(head *self, const levin_op *op, float *scratch)
{
    const int64_t tokens = op->output.shape[1], width = op->output.shape[2];
    const int64_t size = width / op->ints[0];
    *self = (head){tokens,
                   size,
                   width,
                   (divide_up(tokens, PANEL) | 1) * PANEL,
                   round_up(size, PANEL),
                   (float)(1 / sqrt((double)size))};
    const int64_t whole = self->padded * round_up(tokens, PANEL), band = BAND * self->stride;
    float **const places[] = {&self->k_transposed, &self->v_panels, &self->weights,
                              &self->k_panels,     &self->slopes,   &self->band_panels,
                              &self->dk,           &self->dv};
    const int64_t counts[] = {whole, whole, band, whole, band, BAND * self->padded, whole, whole};
    int64_t used = 0;
    for (size_t i = 0; i < LEVIN_COUNT(places); used += counts[i++])
        *places[i] = scratch ? scratch + used : NULL;
    return used;
}

/* Where head `index`, counted over all samples, begins in a tensor `parts` widths wide. */
static int64_t head_offset(const head *self, int64_t index, int64_t parts)
{
    const int64_t heads = self->width / self->size;
    return index / heads * self->tokens * parts * self->width + index % heads * self->size;
}

static void head_select(head *self, const levin_op *op, int64_t index)
{
    self->q = (matrix){(const float *)op->inputs[0].data + head_offset(self, index, 3),
                       3 * self->width, 1};
    self->k = matrix_from(self->q, 0, self->width);
    self->v = matrix_from(self->k, 0, self->width);
    matrix_pack(self->k_transposed, matrix_transposed(self->k), self->size, self->tokens);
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
    return (cpu_scratch){.own_bytes = float_bytes(head_plan(&plan, op, NULL))};
}

/* The band's rows of `a` against every token that they may see, in whole panels. */
static void against_tokens(const head *self, cpu_range band, matrix a, const float *transposed,
                           float *scores)
{
    for (int64_t i = band.begin; i < band.end; i += TILE_ROWS) {
        const matrix rows = matrix_from(a, i, 0);
        const int64_t seen = min_i64(i + TILE_ROWS, band.end);
        for (int64_t j = 0; j < seen; j += PANEL)
            matrix_tile(&rows, transposed + j * self->size, self->size,
                        scores + (i - band.begin) * self->stride + j, self->stride, band.end - i,
                        min_i64(round_up(seen - j, LANES), PANEL), 0);
    }
}

/* For each query of the band, the tokens' rows summed by its weights. */
static void mix_tokens(const head *self, cpu_range band, const float *weights, const float *panels,
                       float *to, int64_t stride, int add)
{
    for (int64_t j = 0; j < self->size; j += PANEL) {
        for (int64_t i = band.begin; i < band.end; i += TILE_ROWS) {
            const matrix rows = {weights + (i - band.begin) * self->stride, self->stride, 1};
            matrix_tile(&rows, panels + j * self->tokens, min_i64(i + TILE_ROWS, band.end),
                        to + i * stride + j, stride, band.end - i, self->size - j, add);
        }
    }
}

/* For each token, the band's rows of `from` summed by the weights that they gave it. */
static void mix_queries(const head *self, cpu_range band, const float *weights, matrix from,
                        float *sums)
{
    const int64_t count = band.end - band.begin;
    matrix_pack(self->band_panels, matrix_from(from, band.begin, 0), count, self->size);
    for (int64_t i = 0; i < band.end; i += TILE_ROWS) {
        const int64_t skipped = max_i64(i - band.begin, 0);
        const matrix rows = {weights + skipped * self->stride + i, 1, self->stride};
        /* A token's own band is the first to see it. */
        for (int64_t j = 0; j < self->size; j += PANEL)
            matrix_tile(&rows, self->band_panels + j * count + skipped * PANEL, count - skipped,
                        sums + i * self->padded + j, self->padded, band.end - i, PANEL,
                        i < band.begin);
    }
}

/* Tiles on the diagonal read a little past what a query sees, and must find zeros there. */
static void clear_unseen(float *row, int64_t query, cpu_range band)
{
    const int64_t read = min_i64(round_up(query + 1, TILE_ROWS), band.end);
    for (int64_t j = round_up(query + 1, LANES); j < read; j += LANES)
        vec_store(row + j, (vec){0});
}

/* Each step is taken for the whole band before the next, so that rows overlap in the processor. */
static void band_weights(const head *self, cpu_range band)
{
    against_tokens(self, band, self->q, self->k_transposed, self->weights);
    float numbers[BAND];
    const float scale = self->scale;
    const int64_t count = band.end - band.begin, stride = self->stride;
    float *weights = self->weights;
    for (int64_t i = 0; i < count; i++)
        numbers[i] = row_largest(weights + i * stride, band.begin + i + 1);
    for (int64_t i = 0; i < count; i++) {
        float *row = weights + i * stride;
        const int64_t seen = band.begin + i + 1;
        const vec largest = vec_all(numbers[i]);
        vec sum = {0};
        for (int64_t j = 0; j < seen; j += LANES) {
            const vec weight =
                vec_fill(vec_exp((vec_load(row + j) - largest) * scale), seen - j, 0);
            vec_store(row + j, weight);
            sum += weight;
        }
        numbers[i] = 1 / vec_sum(sum);
    }
    for (int64_t i = 0; i < count; i++) {
        float *row = weights + i * stride;
        const vec factor = vec_all(numbers[i]);
        for (int64_t j = 0; j <= band.begin + i; j += LANES)
            vec_store(row + j, vec_load(row + j) * factor);
        clear_unseen(row, band.begin + i, band);
    }
}

/* Turns the weights' gradients into the scores'. */
static void band_slopes(const head *self, cpu_range band)
{
    const float scale = self->scale;
    for (int64_t i = band.begin; i < band.end; i++) {
        const float *weights = self->weights + (i - band.begin) * self->stride;
        float *row = self->slopes + (i - band.begin) * self->stride;
        vec sum = {0};
        for (int64_t j = 0; j <= i; j += LANES)
            sum = vec_fma(vec_load(weights + j), vec_load(row + j), sum);
        const float mean = vec_sum(sum);
        for (int64_t j = 0; j <= i; j += LANES)
            vec_store(row + j, vec_load(weights + j) * (vec_load(row + j) - mean) * scale);
        clear_unseen(row, i, band);
    }
}

static cpu_range heads_of(const levin_op *op, cpu_part part)
{
    return part_range(part, op->output.shape[0] * op->ints[0], 1);
}

static void forward_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const cpu_range heads = heads_of(op, part);
    head self;
    (void)head_plan(&self, op, part.scratch);
    for (int64_t index = heads.begin; index < heads.end; index++) {
        head_select(&self, op, index);
        matrix_pack(self.v_panels, self.v, self.tokens, self.size);
        float *y = (float *)op->output.data + head_offset(&self, index, 1);
        for (int64_t top = 0; top < self.tokens; top += BAND) {
            const cpu_range band = {top, min_i64(top + BAND, self.tokens)};
            band_weights(&self, band);
            mix_tokens(&self, band, self.weights, self.v_panels, y, self.width, 0);
        }
    }
}

static void head_backward(const head *self, matrix dy, float *dq, int add)
{
    float *v_transposed = self->v_panels;
    matrix_pack(v_transposed, matrix_transposed(self->v), self->size, self->tokens);
    matrix_pack(self->k_panels, self->k, self->tokens, self->size);
    for (int64_t top = 0; top < self->tokens; top += BAND) {
        const cpu_range band = {top, min_i64(top + BAND, self->tokens)};
        band_weights(self, band);
        mix_queries(self, band, self->weights, dy, self->dv);
        against_tokens(self, band, dy, v_transposed, self->slopes);
        band_slopes(self, band);
        mix_tokens(self, band, self->slopes, self->k_panels, dq, 3 * self->width, add);
        mix_queries(self, band, self->slopes, self->q, self->dk);
    }
    for (int64_t token = 0; token < self->tokens; token++) {
        float *row = dq + token * 3 * self->width;
        floats_put(row + self->width, self->dk + token * self->padded, self->size, add);
        floats_put(row + 2 * self->width, self->dv + token * self->padded, self->size, add);
    }
}

static void backward_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const cpu_range heads = heads_of(op, part);
    head self;
    (void)head_plan(&self, op, part.scratch);
    for (int64_t index = heads.begin; index < heads.end; index++) {
        head_select(&self, op, index);
        const float *dy = (const float *)op->output_gradient.data + head_offset(&self, index, 1);
        float *dq = (float *)op->input_gradients[0].data + head_offset(&self, index, 3);
        head_backward(&self, (matrix){dy, self.width, 1}, dq, accumulates(op, 0));
    }
}

static int parts_for(const cpu_team *team, const levin_op *op)
{
    return team_parts(team, levin_tensor_count(&op->output) * op->output.shape[1] / LANES);
}

static void forward(const cpu_team *team, const levin_op *op)
{
    team_run(team, parts_for(team, op), forward_part, op);
}

static void backward(const cpu_team *team, const levin_op *op)
{
    if (op->input_gradients[0].type)
        team_run(team, parts_for(team, op), backward_part, op);
}

const cpu_kernel IN_SET(attention) = {
    .describe = describe, .scratch = scratch, .forward = forward, .backward = backward};

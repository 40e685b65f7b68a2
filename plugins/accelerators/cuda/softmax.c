/* Softmax, the classifier and the cross-entropy layer, which share the kernel in
 * kernels/softmax.cuh. */
#include "gemm.h"
#include "generated/expression.h"
#include "packs.h"

static int accepts_softmax(const levin_instruction *instruction, precision arithmetic)
{
    (void)arithmetic;
    const levin_view *x = instruction->inputs, dense = row_major(NULL, 0, x->rank, x->shape);
    return has_signature(instruction, "e>e") && has_short_rows(x) && same_strides(x, &dense) &&
           same_strides(instruction->outputs, &dense);
}

static void run_softmax(gpu *self, const levin_instruction *instruction)
{
    const row_teams shape = held_rows(instruction->inputs);
    LAUNCH(self, softmax, team_blocks(shape), .shape = shape,
           .x = matrix_of(instruction->inputs[0], shape.columns),
           .to = matrix_of(instruction->outputs[0], shape.columns));
}

const instruction_kind softmax_instruction = {accepts_softmax, run_softmax};

/* The classifier. The logits of a block of rows are in scratch memory, where one kernel turns them
 * into their gradient. So they are written twice, and read three times. */

enum { X, WEIGHT, BIAS, LABELS, FACTORS };
enum { LOSSES, POSITIONS, X_GRADIENT, WEIGHT_GRADIENT, BIAS_GRADIENT };

enum {
    /* The fastest products need rows of whole packs, so more classes than this are padded. */
    MOST_UNPADDED = 256,
    PADDING_UNIT = 64,
    /* The logits take at most this fraction of the GPU's memory. Each further block of rows costs
     * a few passes over the weight. */
    MEMORY_FRACTION = 32
};

static int accepts_classifier(const levin_instruction *instruction, precision arithmetic)
{
    (void)arithmetic;
    const levin_view *weight = &instruction->inputs[WEIGHT];
    return has_signature(instruction, "eeflf>fleff") && weight->shape[1] > 0 &&
           weight->shape[0] <= LONGEST_ROW && weight->shape[1] <= INT32_MAX;
}

/* The weight, or a copy of it with further rows of zeros. */
static levin_view padded_weight(gpu *self, levin_view weight)
{
    const int64_t classes = weight.shape[0];
    if (classes % PACK == 0 || classes <= MOST_UNPADDED)
        return weight;
    const int64_t shape[] = {round_up(classes, PADDING_UNIT), weight.shape[1]};
    const levin_view padded = scratch_view(self, weight.type, 2, shape);
    gpu_copy_view(self, sliced(padded, 0, 0, classes), weight, 0);
    expression zero = {0};
    expression_store(self, &zero, sliced(padded, 0, classes, shape[0] - classes),
                     expression_real(&zero, 0), 0);
    return padded;
}

/* `to` has no room for the padding, so the last few classes get a product of their own. */
static void add_weight_gradient(gpu *self, levin_view to, levin_view gradient, levin_view x)
{
    const int64_t classes = to.shape[0];
    const int64_t ends[] = {0, gradient.shape[1] > classes ? classes / PACK * PACK : 0, classes};
    for (int i = 0; i < 2; i++) {
        const int64_t count = ends[i + 1] - ends[i];
        const levin_view part = sliced(to, 0, ends[i], count);
        if (count > 0)
            gpu_matmul(self, part, transposed(sliced(gradient, 1, ends[i], count)), x, part);
    }
}

static levin_view rows_of(levin_view view, int64_t first, int64_t count)
{
    return view.type ? sliced(view, 0, first, count) : view;
}

static void classify_rows(gpu *self, const levin_instruction *instruction, levin_view weight,
                          levin_view logits, int64_t first)
{
    const int64_t rows = logits.shape[0], classes = instruction->inputs[WEIGHT].shape[0];
    const levin_view x = sliced(instruction->inputs[X], 0, first, rows);
    const levin_view dx = rows_of(output_of(instruction, X_GRADIENT), first, rows);
    const levin_view dweight = output_of(instruction, WEIGHT_GRADIENT);
    const levin_view dbias = output_of(instruction, BIAS_GRADIENT);
    gpu_matmul(self, logits, x, transposed(weight), (levin_view){0});

    const matrix in_place = matrix_of(logits, logits.shape[1]);
    const softmax_arguments arguments = {
        .shape = teams_for(rows, classes, HELD, BLOCK),
        .x = in_place,
        .to = dx.type || dweight.type || dbias.type ? in_place : (matrix){0},
        .bias = data_of(input_of(instruction, BIAS)),
        .labels = sliced(instruction->inputs[LABELS], 0, first, rows).data,
        .factors = data_of(rows_of(input_of(instruction, FACTORS), first, rows)),
        .losses = data_of(rows_of(output_of(instruction, LOSSES), first, rows)),
        .positions = data_of(rows_of(output_of(instruction, POSITIONS), first, rows)),
        .fault = self->fault};
    const int is_staged = in_place.bf16 && classes > (int64_t)BLOCK * HELD * PACK;
    (is_staged ? launch_softmax_staged : launch_softmax)(self, team_blocks(arguments.shape), 1,
                                                         arguments);

    if (dx.type)
        gpu_matmul(self, dx, logits, weight, (levin_view){0});
    if (dweight.type)
        add_weight_gradient(self, dweight, logits, x);
    if (dbias.type)
        gpu_sum_view(self, unsqueezed(dbias, 0), sliced(logits, 1, 0, classes), 1);
}

static void run_classifier(gpu *self, const levin_instruction *instruction)
{
    const levin_view *x = &instruction->inputs[X];
    const levin_view weight = padded_weight(self, instruction->inputs[WEIGHT]);
    const int is_narrow =
        x->type == LEVIN_BF16 && weight.type == LEVIN_BF16 && self->precision == PRECISION_BF16;
    const int32_t type = is_narrow ? LEVIN_BF16 : LEVIN_F32;
    const int64_t rows = x->shape[0], row_bytes = weight.shape[0] * levin_type_size(type);
    const int64_t blocks = divide_up(rows * row_bytes, (int64_t)(self->memory / MEMORY_FRACTION));
    const int64_t each = min_i64(rows, round_up(divide_up(rows, blocks), PACK));
    const levin_view logits = scratch_view(self, type, 2, (int64_t[]){each, weight.shape[0]});
    const uint64_t kept = self->scratch_used;
    for (int64_t first = 0; first < rows; first += each) {
        self->scratch_used = kept;
        classify_rows(self, instruction, weight, sliced(logits, 0, 0, min_i64(each, rows - first)),
                      first);
    }
}

const instruction_kind classifier_instruction = {accepts_classifier, run_classifier};

/* The cross-entropy layer. It saves nothing, since one pass gives the gradient from the logits. */

static int layer_needs(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    (void)arithmetic;
    needs->tensors = 1 | 2;
    return last_size(&op->inputs[0]) <= LONGEST_ROW;
}

static softmax_arguments layer_arguments(const gpu *self, const levin_op *op)
{
    const levin_view logits = view_of(&op->inputs[0]);
    const row_teams shape = held_rows(&logits);
    return (softmax_arguments){.shape = shape,
                               .x = matrix_of(logits, shape.columns),
                               .layer_labels = op->inputs[1].data,
                               .fault = self->fault};
}

static void layer_forward(gpu *self, const levin_op *op)
{
    softmax_arguments arguments = layer_arguments(self, op);
    arguments.losses = gpu_scratch(self, arguments.shape.rows * sizeof *arguments.losses);
    arguments.positions = gpu_scratch(self, arguments.shape.rows * sizeof *arguments.positions);
    arguments.totals = op->output.data;
    launch_softmax(self, team_blocks(arguments.shape), 1, arguments);
    launch_cross_entropy_totals(self, 1, 1, arguments);
}

static void layer_backward(gpu *self, const levin_op *op)
{
    softmax_arguments arguments = layer_arguments(self, op);
    arguments.to = matrix_of(view_of(&op->input_gradients[0]), arguments.shape.columns);
    arguments.accumulate = accumulates(op, 0);
    launch_softmax(self, team_blocks(arguments.shape), 1, arguments);
}

const operation cross_entropy_operation = {layer_needs, layer_forward, layer_backward};

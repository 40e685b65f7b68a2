/* Turns the graph's outputs into writes to memory that outlives a micro-batch.
 *
 * A scalar is added to a sum with a weight, so that sum over weight is its value for the whole
 * step, however that was cut up. The weight is the count that a mean was divided by, and otherwise
 * the number of samples. The loss that is differentiated is this weighted one. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/passes/passes.h"

#include <inttypes.h>

static ir_value *in_doubles(ir_graph *g, ir_value *x)
{
    return ir_cast(g, x, LEVIN_F64);
}

static void write_to(ir_graph *g, ir_storage storage, int32_t type, ir_value *x, uint32_t flags)
{
    ir_value *target = ir_external(g, storage, type, x->layout.rank, x->layout.shape);
    ir_add_output(g, OUTPUT_WRITE, 0, ir_update(g, target, x, flags));
}

static void add_to(ir_graph *g, int kind, int64_t index, ir_value *x)
{
    write_to(g, (ir_storage){kind, index}, LEVIN_F64, x, UPDATE_ADDS);
}

/* A micro-batch may have nothing to count, as when all its labels are ignored, and still have a
 * sum, as when that is divided by the positives alone. A count of 0 becomes a tiny power of two:
 * the sum survives dividing and multiplying by it exactly, and other terms get no weight. */
static ir_value *nonzero_count(ir_graph *g, ir_value *count)
{
    return ir_where(g, ir_equals(g, count, 0), ir_real(g, 0x1p-40), count);
}

static bool guard_count(compilation *self, ir_graph *g, const ir_node *node, ir_value **results)
{
    (void)self;
    const ir_batching *old = &node->outputs[0]->batching;
    ir_value *count = node->inputs[1];
    if (node->op != &op_map || node->attributes.function != LEVIN_FN_DIVIDE ||
        old->kind != BATCH_MEAN || !old->count || count->batching.kind != BATCH_TOTAL)
        return false;
    results[0] = ir_divide(g, node->inputs[0], nonzero_count(g, count));
    results[0]->batching = batch_mean_over(count);
    return true;
}

/* Adds a scalar's sum and weight to two doubles, and returns the factor that it was given. */
static ir_value *add_weighted(ir_graph *g, int kind, int64_t index, ir_value *x)
{
    const ir_batching *batching = &x->batching;
    const bool is_counted = batching->kind == BATCH_MEAN && batching->count;
    ir_value *weight =
        is_counted ? ir_reshape(g, batching->count, 0, NULL) : ir_integer(g, LEVIN_DIM_BATCH);
    ir_value *factor = is_counted ? nonzero_count(g, weight) : weight;
    /* A plain sum over the batch is not to be divided, so this undoes the division by samples. */
    if (batching->kind == BATCH_TOTAL)
        factor = ir_step_samples(g);
    add_to(g, kind, index, ir_multiply(g, in_doubles(g, ir_reshape(g, x, 0, NULL)), factor));
    add_to(g, kind, index + 1, weight);
    return factor;
}

/* Returns whether the loss has an accuracy in this mode. */
static bool add_accuracy(ir_graph *g)
{
    const ir_node *only = NULL;
    for (uint32_t i = 0; i < g->node_count; i++) {
        if (g->nodes[i]->op == &op_classified && only)
            return false;
        only = g->nodes[i]->op == &op_classified ? g->nodes[i] : only;
    }
    if (!only)
        return false;
    ir_value *answers = only->inputs[1], *labels = only->inputs[2];
    const bool has_logits = answers && answers->type != LEVIN_I64;
    if (has_logits ? !ir_reports_accuracy(g, labels) : !answers)
        return false;
    g->stage = only->stage;
    const uint32_t last = 1U << (answers->layout.rank - 1);
    if (has_logits)
        answers = ir_squeeze(g, ir_reduce(g, LEVIN_REDUCE_ARGMAX, answers, last), last);
    ir_value *judged =
        ir_binary(g, LEVIN_FN_NOT_EQUAL, labels, ir_integer(g, only->attributes.integer));
    ir_value *right =
        ir_binary(g, LEVIN_FN_AND, judged, ir_binary(g, LEVIN_FN_EQUAL, answers, labels));
    add_to(g, STORAGE_TOTALS, offsetof(levin_totals, correct) / sizeof(double), ir_total(g, right));
    add_to(g, STORAGE_TOTALS, offsetof(levin_totals, judged) / sizeof(double), ir_total(g, judged));
    return true;
}

static void add_loss(program *compiled, ir_value *loss)
{
    ir_graph *g = &compiled->graph;
    const bool training = g->mode == LEVIN_PASS_TRAIN;
    if (loss->type == LEVIN_F64) { /* A layer's kernel adds to the totals itself. */
        ir_add_output(g, OUTPUT_WRITE, 0, loss);
        compiled->counts_accuracy =
            loss->node->attributes.layer.code != LEVIN_OP_MEAN_SQUARED_ERROR;
    } else {
        ir_value *factor = add_weighted(g, STORAGE_TOTALS, 0, loss);
        loss = ir_multiply(g, loss, factor);
        compiled->counts_accuracy = add_accuracy(g);
    }
    if (training)
        ir_add_output(g, OUTPUT_LOSS, 0, loss);
}

static int64_t samples_sum(const model_spec *model)
{
    return 2 * (int64_t)model->metric_count;
}

/* Reals are averaged by samples. Other types come from the step's first micro-batch alone. */
static void add_update(ir_graph *g, const model_buffer *stored, ir_value *value)
{
    ir_value *weight = ir_is_real(value)
                           ? ir_integer(g, LEVIN_DIM_BATCH)
                           : ir_binary(g, LEVIN_FN_EQUAL, ir_first_sample(g), ir_integer(g, 0));
    add_to(g, STORAGE_SUMS, stored->sum, ir_multiply(g, in_doubles(g, value), weight));
}

void build_commit(compilation *self)
{
    ir_graph *g = &self->program->graph;
    const model_spec *model = g->model;
    ir_value *samples =
        ir_external(g, (ir_storage){STORAGE_SUMS, samples_sum(model)}, LEVIN_F64, 0, NULL);
    for (uint32_t i = 0; i < model->buffer_count; i++) {
        const model_buffer *stored = &model->buffers[i];
        if (stored->sum < 0)
            continue;
        ir_value *sum =
            ir_external(g, (ir_storage){STORAGE_SUMS, stored->sum}, LEVIN_F64, 1, &stored->count);
        const bool averaged = ir_wide_type(stored->shape.type) == LEVIN_F32;
        write_to(g, (ir_storage){STORAGE_BUFFER, i}, stored->shape.type,
                 averaged ? ir_divide(g, sum, samples) : sum, 0);
    }
    ir_prune(g);
}

/* What graph.h promises of the input of a loss, which is the prediction of a model that names none.
 */
static void check_unnamed_prediction(ir_graph *g, const ir_value *x)
{
    for (uint32_t i = 0; i < g->node_count; i++) {
        const ir_storage *storage = &g->nodes[i]->outputs[0]->storage;
        if (storage->kind == STORAGE_BATCH && storage->index == SLOT_TARGET)
            ir_refuse(g, "this model cannot predict, because its output depends on the targets.");
    }
    const int64_t wanted = levin_graph_outputs(&(levin_graph){.schema = &g->model->data.schema});
    levin_dim given = ir_count(g, &x->layout);
    if (!dim_divide(g->context, given, LEVIN_DIM_BATCH, &given) || given != wanted)
        ir_refuse(g,
                  "this model cannot predict: it gives %s numbers for a sample, and the data's "
                  "targets call for %" PRId64 ".",
                  dim_format(g->context, given).text, wanted);
}

static ir_value *batch_first(ir_graph *g, ir_value *x, const char *name)
{
    ir_layout shape = x->layout;
    const bool follows = x->batching.kind == BATCH_PER_SAMPLE;
    const int32_t axis = follows ? x->batching.axis : 0;
    /* Logits are often flattened to [B*T,K] for the loss. */
    if (follows && axis == 0 && ir_size(x, 0) != LEVIN_DIM_BATCH && shape.rank < LEVIN_MAX_AXES &&
        dim_multiply(g->context, LEVIN_DIM_BATCH, x->batching.inner) == ir_size(x, 0)) {
        shape = ir_unsqueeze(g, x, 0)->layout;
        shape.shape[0] = LEVIN_DIM_BATCH;
        shape.shape[1] = x->batching.inner;
        x = ir_reshape(g, x, shape.rank, shape.shape);
    }
    ir_order order = ROW_MAJOR;
    for (int32_t at = 0; at <= axis; at++)
        order.axes[at] = (int8_t)(at == 0 ? axis : at - 1);
    x = ir_permute(g, x, order);
    if (shape.rank == 0 || shape.rank > LEVIN_MAX_RANK + 1 || ir_size(x, 0) != LEVIN_DIM_BATCH ||
        dim_has_batch(g->context, dim_product(g->context, shape.rank - 1, x->layout.shape + 1)))
        ir_refuse(g, "the output %s is %s, which does not have a part for each sample.", name,
                  ir_describe(g, x).text);
    return x;
}

static void write_prediction(program *compiled, const ir_output *output)
{
    ir_graph *g = &compiled->graph;
    if (g->model->prediction_count == 0)
        check_unnamed_prediction(g, output->value);
    ir_value *x = batch_first(
        g, output->value, g->model->prediction_count ? g->model->predictions[output->index] : "");
    compiled->prediction = x->layout;
    write_to(g, (ir_storage){STORAGE_PREDICTION}, LEVIN_F32, x, 0);
}

void pass_totals(compilation *self)
{
    ir_graph *g = &self->program->graph;
    const model_spec *model = g->model;
    const bool predicts = g->mode == LEVIN_PASS_PREDICT;
    bool has_result = false;
    for (uint32_t i = 0; i < g->output_count; i++)
        has_result |= g->outputs[i].role == (predicts ? OUTPUT_PREDICTION : OUTPUT_LOSS);
    if (!has_result)
        ir_refuse(g,
                  predicts ? "model %s has no output to predict."
                           : "model %s has no loss, so it can only predict.",
                  model->name);

    rewrite_graph(self, guard_count);
    const ir_output *outputs = g->outputs;
    const uint32_t count = g->output_count;
    g->outputs = NULL;
    g->output_count = 0;
    for (const ir_output *output = outputs; output < outputs + count; output++) {
        g->stage = output->value->node->stage;
        if (output->role == OUTPUT_LOSS)
            add_loss(self->program, output->value);
        else if (output->role == OUTPUT_METRIC)
            add_weighted(g, STORAGE_SUMS, 2 * (int64_t)output->index, output->value);
        else if (output->role == OUTPUT_UPDATE)
            add_update(g, &model->buffers[output->index], output->value);
        else if (output->role == OUTPUT_SCORES)
            write_to(g, (ir_storage){STORAGE_PREDICTION}, LEVIN_F32, output->value, 0);
        else
            write_prediction(self->program, output);
    }
    if (g->mode == LEVIN_PASS_TRAIN && model->sum_count > samples_sum(model))
        add_to(g, STORAGE_SUMS, samples_sum(model), ir_integer(g, LEVIN_DIM_BATCH));
    ir_prune(g);
}

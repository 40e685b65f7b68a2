/* Values that are computed from no tensor: external memory, constants, positions and random
 * numbers; and the choice between training and evaluation. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/ops.h"

/* storage, type, layout. */
static void infer_external(ir_graph *g, ir_node *node)
{
    const ir_attributes *given = &node->attributes;
    ir_value *result = ir_result(g, node, 0, given->type, &given->layout);
    result->storage = given->storage;
    if (given->storage.kind == STORAGE_WEIGHTS) {
        const model_parameter *parameter = &g->model->parameters[given->storage.index];
        node->stage = parameter->unit;
        result->learned = true;
        result->trains =
            g->mode == LEVIN_PASS_TRAIN && !(parameter->spec.flags & LEVIN_PARAMETER_FROZEN);
    }
    batch_broadcast(g, node);
}

const ir_op op_external = {"external", OP_SOURCE, .infer = infer_external};
const ir_op op_empty = {"empty", .infer = infer_external};

ir_value *ir_external(ir_graph *g, ir_storage storage, int32_t type, int32_t rank,
                      const levin_dim *shape)
{
    const ir_layout layout = ir_dense(g, rank, shape, ROW_MAJOR);
    return ir_apply(g, &op_external, .attributes = {type, .layout = layout, .storage = storage});
}

ir_value *ir_empty(ir_graph *g, int32_t type, int32_t rank, const levin_dim *shape, ir_order order)
{
    return ir_apply(g, &op_empty, .attributes = {type, .layout = ir_dense(g, rank, shape, order)});
}

/* A scalar: type, and `real` or `integer`. */
const ir_op op_fill = {"fill", OP_SOURCE | OP_VIRTUAL, .infer = infer_external};

ir_value *ir_real(ir_graph *g, double value)
{
    return ir_apply(g, &op_fill, .attributes = {LEVIN_F32, .real = value});
}

bool ir_is_filled(const ir_value *x, double *value)
{
    *value = x->root->node->attributes.real;
    return ir_is(x->root, &op_fill) && x->type == LEVIN_F32;
}

/* Each element is its own offset in `layout`, plus what `flags` and `integer` add. */
static void infer_position(ir_graph *g, ir_node *node)
{
    ir_layout layout = node->attributes.layout;
    const levin_dim start = layout.offset;
    layout.offset = 0;
    ir_value *result = ir_result(g, node, 0, LEVIN_I64, &layout);
    levin_dim each;
    if (node->attributes.flags == POSITION_FIRST_SAMPLE)
        batch_broadcast(g, node);
    else if (layout.rank == 0 && dim_has_batch(g->context, start) &&
             dim_divide(g->context, start, LEVIN_DIM_BATCH, &each) &&
             !dim_has_batch(g->context, each))
        result->batching = (ir_batching){BATCH_TOTAL, .counts_samples = true};
    else if (dim_has_batch(g->context, start) || dim_has_batch(g->context, ir_count(g, &layout)))
        batch_couple(node, "a sample's place in the batch");
}

const ir_op op_position = {"position", OP_SOURCE | OP_VIRTUAL, .infer = infer_position};

ir_value *ir_integer(ir_graph *g, levin_dim value)
{
    if (levin_dim_is_symbolic(value))
        return ir_apply(g, &op_position, .attributes.layout.offset = value);
    return ir_apply(g, &op_fill, .attributes = {LEVIN_I64, .integer = value});
}

ir_value *ir_step_samples(ir_graph *g)
{
    return ir_apply(g, &op_position, .attributes.flags = POSITION_STEP_SAMPLES);
}

ir_value *ir_first_sample(ir_graph *g)
{
    return ir_apply(g, &op_position, .attributes = {.flags = POSITION_FIRST_SAMPLE, .integer = 1});
}

ir_value *ir_arange(ir_graph *g, levin_dim count)
{
    if (!levin_dim_is_symbolic(count) && count < 1)
        ir_refuse(g, "arange needs a count of at least 1.");
    return ir_apply(g, &op_position, .attributes.layout = ir_dense(g, 1, &count, ROW_MAJOR));
}

/* Stands for random numbers in its input's shape, from the stream `integer`. The `specialise` pass
 * replaces it, once the batch axis is known for one mode. */
static void infer_random(ir_graph *g, ir_node *node)
{
    const ir_layout *like = &node->inputs[0]->layout;
    const ir_layout layout = ir_dense(g, like->rank, like->shape, ir_order_of(g, like));
    ir_value *result = ir_result(g, node, 0, LEVIN_F32, &layout);
    result->learned = result->trains = false;
    batch_broadcast(g, node);
}

const ir_op op_random = {"random", .infer = infer_random};

ir_value *ir_uniform(ir_graph *g, ir_value *like, uint64_t stream)
{
    return ir_apply(g, &op_random, .inputs = {like}, .attributes.integer = (int64_t)stream);
}

ir_value *ir_uniform_at(ir_graph *g, const ir_layout *layout, int64_t per_sample, ir_order order,
                        uint64_t stream)
{
    const ir_attributes at = {
        .flags = POSITION_FIRST_SAMPLE, .integer = per_sample, .layout = *layout};
    const ir_attributes draw = {LEVIN_F32, LEVIN_FN_UNIFORM, .flags = MAP_ORDERED, .order = order,
                                .integer = (int64_t)stream};
    ir_value *positions = ir_apply(g, &op_position, .attributes = at);
    return ir_apply(g, &op_map, .inputs = {positions}, .attributes = draw);
}

/* Input 0 in training, and otherwise input 1. The `specialise` pass replaces it. */
static void infer_by_mode(ir_graph *g, ir_node *node)
{
    const ir_value *x = node->inputs[0] ? node->inputs[0] : node->inputs[1];
    const ir_layout layout =
        ir_dense(g, x->layout.rank, x->layout.shape, ir_order_of(g, &x->layout));
    ir_result(g, node, 0, x->type, &layout)->batching = x->batching;
}

const ir_op op_by_mode = {"by_mode", .infer = infer_by_mode};

ir_value *ir_by_mode(ir_graph *g, ir_value *training, ir_value *evaluation)
{
    if (training && evaluation &&
        (training->type != evaluation->type ||
         !ir_same_shape(&training->layout, &evaluation->layout)))
        ir_refuse(g, "a value is %s in training, but %s in evaluation.",
                  ir_describe(g, training).text, ir_describe(g, evaluation).text);
    if (training == evaluation)
        return training;
    return ir_apply(g, &op_by_mode, .inputs = {training, evaluation});
}

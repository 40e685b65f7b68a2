/* What a model declares beside its operations: units, parameters, buffers, constants and outputs.
 */
#include "core/compiler/frontend/builder.h"
#include "core/compiler/frontend/layer_shapes.h"
#include "sdk/support/shape.h"

#include <string.h>

enum { MOST_UNITS = 65536, MOST_OUTPUTS = 1024 };

void declare_unit(levin_graph *table, const char *name)
{
    BUILDER_ENTER(table, )
    model_spec *spec = self->spec;
    name = builder_copy_text(self, name);
    if (spec->unit_count == MOST_UNITS)
        ir_refuse(g, "a model can have at most %d units.", MOST_UNITS);
    if (self->unit_started)
        (void)BUILDER_APPEND(g, spec->units, spec->unit_count);
    self->unit_started = true;
    g->stage = spec->unit_count - 1;
    spec->units[g->stage].name = name;
    spec->units[g->stage].last_user = g->stage;
}

void declare_revisit(levin_graph *table, uint32_t unit)
{
    BUILDER_ENTER(table, )
    if (unit >= self->spec->unit_count)
        ir_refuse(g, "there is no unit %u to revisit.", unit);
    self->losses = unit < g->stage ? 0 : self->losses;
    g->stage = unit;
}

static void check_stored_name(ir_graph *g, const char *name, const char *what)
{
    if (!name[0] || strncmp(name, "optimizer.", 10) == 0 || strcmp(name, "__metadata__") == 0)
        ir_refuse(g, "a checkpoint cannot hold a %s named '%s'.", what, name);
}

static void check_size(builder *self, const char *name, int32_t rank, const int64_t *shape)
{
    const shape_text text = shape_format(rank, shape);
    if (rank < 0 || rank > LEVIN_MAX_RANK)
        ir_refuse(self->graph, "%s has %d axes, but the most is %d.", name, rank, LEVIN_MAX_RANK);
    if (!shape_is_sound(rank, shape) || self->floats > MOST_ELEMENTS)
        ir_refuse(self->graph,
                  "%s would have the shape %s, which is empty or makes the model too large for any "
                  "machine's memory. Check the model's sizes.",
                  name, text.text);
    self->floats += dim_product(self->graph->context, rank, shape);
}

levin_node declare_parameter(levin_graph *table, const levin_parameter *given)
{
    BUILDER_ENTER(table, 0)
    model_spec *spec = self->spec;
    const model_unit *unit = &spec->units[g->stage];
    levin_parameter copy = {0};
    builder_copy_sized(&copy, sizeof copy, given);
    const char *own = copy.name ? copy.name : "";
    const char *prefix = copy.flags & LEVIN_PARAMETER_FULL_NAME ? "" : unit->name;
    copy.name = ir_format(g->context, &g->context->pool, "%s%s%s", prefix,
                          prefix[0] && own[0] ? "." : "", own);
    copy.struct_size = sizeof copy;
    check_stored_name(g, copy.name, "parameter");
    check_size(self, copy.name, copy.rank, copy.shape);
    if (copy.init < LEVIN_INIT_CONSTANT ||
        copy.init > (self->model->initial_values ? LEVIN_INIT_FROM_MODEL : LEVIN_INIT_NORMAL))
        ir_refuse(g, "%s has init %d, which is no LEVIN_INIT_* that this model can use.", copy.name,
                  copy.init);
    if (g->stage + 1 < spec->unit_count)
        ir_refuse(g, "%s is declared in a unit that is being revisited.", copy.name);
    builder_count(self);

    const int64_t count = dim_product(g->context, copy.rank, copy.shape);
    const ir_storage storage = {STORAGE_WEIGHTS, spec->parameter_count};
    *BUILDER_APPEND(g, spec->parameters, spec->parameter_count) =
        (model_parameter){copy, g->stage, count};
    return builder_add(self, ir_external(g, storage, LEVIN_F32, copy.rank, copy.shape));
}

void declare_tie(levin_graph *table, levin_node parameter)
{
    BUILDER_ENTER(table, )
    const ir_value *value = builder_find(self, parameter)->value;
    if (value && ir_is_parameter(value))
        self->spec->units[value->root->node->stage].last_user = self->spec->unit_count - 1;
}

/* Checks a buffer or a constant, and returns its value. */
static ir_value *add_stored(builder *self, model_buffer *stored, ir_storage storage)
{
    ir_graph *g = self->graph;
    const levin_shape *shape = &stored->shape;
    const char *name = stored->name ? stored->name : "a constant";
    check_size(self, name, shape->rank, shape->sizes);
    if (shape->type < LEVIN_F32 || shape->type > LEVIN_BF16 || shape->type == LEVIN_F64)
        ir_refuse(g, "%s has the element type %d, which a graph cannot hold.", name, shape->type);
    stored->count = dim_product(g->context, shape->rank, shape->sizes);
    stored->sum = -1;
    ir_value *value = ir_external(g, storage, shape->type, shape->rank, shape->sizes);
    return ir_cast(g, value, ir_wide_type(shape->type));
}

ir_value *builder_constant(builder *self, const levin_shape *shape, void **values)
{
    ir_graph *g = self->graph;
    model_spec *spec = self->spec;
    const ir_storage storage = {STORAGE_CONSTANT, spec->constant_count};
    model_buffer *constant = BUILDER_APPEND(g, spec->constants, spec->constant_count);
    constant->shape = *shape;
    ir_value *value = add_stored(self, constant, storage);
    constant->values = *values = ir_allocate(g->context, &g->context->pool, (size_t)constant->count,
                                             (size_t)levin_type_size(shape->type));
    return value;
}

levin_node declare_constant(levin_graph *table, const levin_shape *shape, const void *values)
{
    BUILDER_ENTER(table, 0)
    void *copy;
    ir_value *value = builder_constant(self, shape, &copy);
    memcpy(copy, values, (size_t)(ir_count(g, &value->layout) * levin_type_size(shape->type)));
    return builder_add(self, value);
}

levin_node declare_buffer(levin_graph *table, const char *name, const levin_shape *shape,
                          double value, uint32_t flags)
{
    BUILDER_ENTER(table, 0)
    model_spec *spec = self->spec;
    const ir_storage storage = {STORAGE_BUFFER, spec->buffer_count};
    name = builder_copy_text(self, name);
    check_stored_name(g, name, "buffer");
    if (flags & LEVIN_BUFFER_FROM_MODEL && !self->model->initial_values)
        ir_refuse(g, "%s is to come from the model, which has no `initial_values`.", name);
    uint32_t count = spec->buffer_count;
    (void)BUILDER_APPEND(g, self->updates, count);
    model_buffer *buffer = BUILDER_APPEND(g, spec->buffers, spec->buffer_count);
    *buffer = (model_buffer){name, *shape, .flags = flags, .fill = value};
    const levin_node node = builder_add(self, add_stored(self, buffer, storage));
    self->nodes[node].buffer = spec->buffer_count;
    return node;
}

ir_value **builder_update_of(builder *self, levin_node buffer)
{
    (void)builder_operand(self, buffer);
    if (!self->nodes[buffer].buffer)
        ir_refuse(self->graph, "node %d is not a buffer.", buffer);
    return &self->updates[self->nodes[buffer].buffer - 1];
}

void declare_update(levin_graph *table, levin_node buffer, levin_node value)
{
    BUILDER_ENTER(table, )
    const ir_value *old = builder_operand(self, buffer);
    *builder_update_of(self, buffer) =
        ir_expand_as(g, ir_cast(g, ir_detach(g, builder_operand(self, value)), old->type), old);
}

void declare_alias(levin_graph *table, levin_node state, const char *name)
{
    BUILDER_ENTER(table, )
    const ir_value *value = builder_operand(self, state);
    const uint32_t buffer = self->nodes[state].buffer;
    name = builder_copy_text(self, name);
    check_stored_name(g, name, "tensor");
    if (!buffer && value->storage.kind != STORAGE_WEIGHTS)
        ir_refuse(g, "%s must be another name for a parameter or a buffer.", name);
    *BUILDER_APPEND(g, self->spec->aliases, self->spec->alias_count) =
        (model_alias){name, buffer != 0, buffer ? buffer - 1 : (uint32_t)value->storage.index};
}

static void add_named_output(builder *self, int role, const char *name, ir_value *value)
{
    ir_graph *g = self->graph;
    model_spec *spec = self->spec;
    const char ***names = role == OUTPUT_METRIC ? &spec->metrics : &spec->predictions;
    uint32_t *count = role == OUTPUT_METRIC ? &spec->metric_count : &spec->prediction_count;
    if (!name[0] || *count == MOST_OUTPUTS)
        ir_refuse(g, "a model can have %d metrics and as many predictions, each with a name.",
                  MOST_OUTPUTS);
    for (uint32_t i = 0; i < *count; i++)
        if (strcmp((*names)[i], name) == 0)
            ir_refuse(g, "two outputs are named %s.", name);
    ir_add_output(g, role, *count, value);
    *BUILDER_APPEND(g, *names, *count) = name;
}

void declare_output(levin_graph *table, int32_t role, const char *name, levin_node value)
{
    BUILDER_ENTER(table, )
    const bool one_mode = role == LEVIN_OUTPUT_METRIC && value > 0 && value < self->node_count &&
                          self->nodes[value].one_mode;
    ir_value *output = one_mode ? self->nodes[value].value : builder_operand(self, value);
    name = builder_copy_text(self, name);
    if (role < LEVIN_OUTPUT_LOSS || role > LEVIN_OUTPUT_PREDICTION)
        ir_refuse(g, "%s has the role %d, which is no LEVIN_OUTPUT_*.", name, role);
    if (role != LEVIN_OUTPUT_PREDICTION && ir_count(g, &output->layout) != 1)
        ir_refuse(g, "%s must be a scalar, but is %s.", name, ir_describe(g, output).text);
    if (role == LEVIN_OUTPUT_LOSS)
        builder_set_loss(self, ir_cast(g, output, LEVIN_F32), name);
    else
        add_named_output(self, role == LEVIN_OUTPUT_METRIC ? OUTPUT_METRIC : OUTPUT_PREDICTION,
                         name, output);
}

#include "core/compiler/frontend/frontend.h"

#include "core/compiler/frontend/builder.h"
#include "core/compiler/frontend/layer_shapes.h"
#include "sdk/support/shape.h"

#include <stdlib.h>
#include <string.h>

static void check_sample(ir_graph *g, int32_t rank, const int64_t *shape, int32_t most)
{
    const shape_text text = shape_format(rank, shape);
    if (rank < 0 || rank > most || !shape_is_sound(rank, shape))
        ir_refuse(g, "a sample of shape %s is empty, too large or has more than %d axes.",
                  text.text, most);
}

/* Adds the schema's input or target, and lists it as a field if the data names none itself. */
static levin_node add_sample(builder *self, uint32_t slot, const levin_tensor *sample,
                             levin_field *fields)
{
    ir_graph *g = self->graph;
    if (sample->type == 0)
        return 0;
    check_sample(g, sample->rank, sample->shape, LEVIN_MAX_RANK - 1);
    levin_dim shape[LEVIN_MAX_AXES] = {LEVIN_DIM_BATCH};
    memcpy(shape + 1, sample->shape, sizeof sample->shape);
    if (self->spec->data.field_count == 0) {
        levin_field *field = &fields[self->table.field_count++];
        *field = (levin_field){{slot == SLOT_INPUT ? 'x' : 'y'}, sample->type, sample->rank};
        memcpy(field->shape, sample->shape, sizeof field->shape);
    }
    const ir_storage storage = {STORAGE_BATCH, slot};
    return builder_add(self, ir_external(g, storage, sample->type, 1 + sample->rank, shape));
}

static void begin(void *argument)
{
    builder *self = argument;
    ir_graph *g = self->graph;
    model_spec *spec = self->spec;
    const model_data *data = &spec->data;
    if (!self->model->forward != !self->model->backward)
        ir_refuse(g, "model %s needs both `forward` and `backward`, or neither.", spec->name);
    if (self->model->forward && data->ignores_labels)
        ir_refuse(g,
                  "model %s has its own `forward`, which cannot skip the data's labels of -100. "
                  "Leave those samples out.",
                  spec->name);
    dim_table_create(g->context);
    BUILDER_APPEND(g, spec->units, spec->unit_count)->name = "";
    builder_add(self, NULL);

    levin_field *fields = IR_NEW(g, levin_field, SLOT_FIELDS);
    for (uint32_t i = 0; i < data->field_count; i++)
        check_sample(g, data->fields[i].rank, data->fields[i].shape, LEVIN_MAX_RANK);
    self->table.fields = data->field_count ? data->fields : fields;
    self->table.field_count = data->field_count;
    self->table.input = add_sample(self, SLOT_INPUT, &data->schema.input, fields);
    self->table.target = add_sample(self, SLOT_TARGET, &data->schema.target, fields);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void check_names(ir_graph *g, const model_spec *spec)
{
    const char **names =
        IR_NEW(g, const char *, spec->parameter_count + spec->buffer_count + spec->alias_count);
    size_t count = 0;
    for (uint32_t i = 0; i < spec->parameter_count; i++)
        names[count++] = spec->parameters[i].spec.name;
    for (uint32_t i = 0; i < spec->buffer_count; i++)
        names[count++] = spec->buffers[i].name;
    for (uint32_t i = 0; i < spec->alias_count; i++)
        names[count++] = spec->aliases[i].name;
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 1; i < count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            ir_refuse(g, "model %s declares %s twice. To share it, use its node again.", spec->name,
                      names[i]);
}

/* A unit stays entered until the last one that reads its weights. */
static void find_last_users(const ir_graph *g, model_spec *spec)
{
    for (uint32_t i = 0; i < g->node_count; i++) {
        const ir_node *node = g->nodes[i];
        for (int input = 0; input < IR_INPUTS && !(node->op->flags & OP_VIEW); input++) {
            if (!node->inputs[input] || !ir_is_parameter(node->inputs[input]))
                continue;
            model_unit *unit = &spec->units[node->inputs[input]->root->node->stage];
            unit->last_user = node->stage > unit->last_user ? node->stage : unit->last_user;
        }
    }
}

static void add_updates(builder *self)
{
    model_spec *spec = self->spec;
    const int64_t metric_sums = 2 * (int64_t)spec->metric_count;
    int64_t next = metric_sums + 1;
    for (uint32_t i = 0; i < spec->buffer_count; i++) {
        if (!self->updates[i])
            continue;
        ir_add_output(self->graph, OUTPUT_UPDATE, i, self->updates[i]);
        spec->buffers[i].sum = next;
        next += spec->buffers[i].count;
    }
    spec->sum_count = next > metric_sums + 1 ? next : metric_sums;
}

static void end(void *argument)
{
    builder *self = argument;
    ir_graph *g = self->graph;
    model_spec *spec = self->spec;
    if (!self->model->forward && !self->loss && spec->prediction_count == 0)
        ir_refuse(g, "model %s has no loss. End it with levin_loss.", spec->name);
    check_names(g, spec);
    if (self->most_tokens)
        spec->data.schema.vocabulary = self->most_tokens;
    if (self->most_classes)
        spec->data.schema.classes = self->most_classes;

    if (self->loss)
        ir_add_output(g, OUTPUT_LOSS, 0, self->loss);
    if (spec->prediction_count == 0 && self->loss_input) {
        ir_add_output(g, OUTPUT_PREDICTION, 0, self->loss_input);
    } else if (spec->prediction_count == 0 && self->losses == 1) {
        ir_add_output(g, OUTPUT_PREDICTION, 0, self->logits);
        *BUILDER_APPEND(g, spec->predictions, spec->prediction_count) = "logits";
    }
    losses_end(self);
    add_updates(self);
    find_last_users(g, spec);
    ir_prune(g);
}

levin_status source_model_build(source_model *self, const char *name, const levin_model *table,
                                void *plugin, const model_data *data, levin_error *error)
{
    self->spec = (model_spec){name, *data};
    self->graph = (ir_graph){&self->context, &self->spec};
    builder making = {{.struct_size = sizeof making.table,
                       .schema = &data->schema,
                       .unit = declare_unit,
                       .parameter = declare_parameter,
                       .tie = declare_tie,
                       .apply = layers_apply,
                       .shape = layers_shape,
                       .ops = &tensor_ops,
                       .class_names = data->class_names},
                      &self->graph,
                      &self->spec,
                      table};
    LEVIN_TRY(ir_try(&self->context, begin, &making, error));
    const levin_status status = table->build(plugin, &making.table, error);
    if (making.status != LEVIN_OK && !(making.given_nothing && status != LEVIN_OK)) {
        *error = making.error;
        return making.status;
    }
    LEVIN_TRY(status);
    return ir_try(&self->context, end, &making, error);
}

void source_model_free(source_model *self)
{
    ir_pool_free(&self->graph.pool);
    ir_pool_free(&self->context.pool);
}

/* The table behind `levin_graph`. It checks what a model declares, and puts in the copies that let
 * convolutions work channels-last while the model thinks in PyTorch's order. */
#include "core/graph/nodes.h"

#include "sdk/support/buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct builder {
    levin_graph table; /* First, so that the table leads back here. */
    blueprint *graph;
    const char *model;
    bool own_code;
    bool unit_started; /* Until then, unit 0 has no name. */
    buffer nodes, parameters, units;
    int64_t floats;
    int64_t most_tokens, most_classes; /* The smallest table that each one indexes, or 0. */
    levin_status status;
    levin_error error;
} builder;

static levin_unit *current_unit(const builder *self)
{
    return &self->graph->units[self->graph->unit_count - 1];
}

/* Keeps the first failure, with the place where it happened. */
static void remember(builder *self, levin_status status, const levin_error *cause)
{
    if (status == LEVIN_OK)
        return;
    const char *unit = current_unit(self)->name;
    self->status = levin_fail(&self->error, status, "model %s%s%s: %s", self->model,
                              unit[0] ? ", unit " : "", unit, cause->message);
}

static levin_status add_node(builder *self, node *made, levin_node *added, levin_error *error)
{
    blueprint *graph = self->graph;
    if (graph->node_count == MOST_NODES)
        return levin_fail(error, LEVIN_INVALID,
                          "a model can have at most %d parameters and operations.", MOST_NODES);
    const levin_node *inputs = made->operation.inputs;
    made->source = node_is_view(made) ? graph->nodes[inputs[0]].source : graph->node_count;
    made->unit = graph->unit_count - 1;
    if (made->operation.code != 0) {
        made->parameter = -1;
        for (int i = 0; i < LEVIN_OP_INPUTS; i++)
            made->learned |= graph->nodes[inputs[i]].learned;
    }
    LEVIN_TRY(buffer_append(&self->nodes, made, sizeof *made, error));
    graph->nodes = (node *)self->nodes.data;
    *added = graph->node_count++;
    return LEVIN_OK;
}

/* Units and parameters. */

static levin_status add_unit(builder *self, const char *name, levin_error *error)
{
    blueprint *graph = self->graph;
    if (graph->unit_count == MOST_NODES)
        return levin_fail(error, LEVIN_INVALID, "a model can have at most %d units.", MOST_NODES);
    char *copy = strdup(name);
    const levin_unit unit = {.name = copy, .last_user = graph->unit_count};
    if (!copy || buffer_append(&self->units, &unit, sizeof unit, error) != LEVIN_OK) {
        free(copy);
        return out_of_memory(error);
    }
    graph->units = (levin_unit *)self->units.data;
    graph->unit_count++;
    return LEVIN_OK;
}

static levin_status start_unit(builder *self, const char *name, levin_error *error)
{
    if (self->unit_started)
        return add_unit(self, name, error);
    char *copy = strdup(name);
    if (!copy)
        return out_of_memory(error);
    free((char *)current_unit(self)->name);
    current_unit(self)->name = copy;
    self->unit_started = true;
    return LEVIN_OK;
}

static levin_status check_parameter(const builder *self, const levin_parameter *spec,
                                    levin_error *error)
{
    const shape_text shape = shape_format(spec->rank, spec->shape);
    if (!spec->name[0] || strncmp(spec->name, "optimizer.", 10) == 0 ||
        strcmp(spec->name, "__metadata__") == 0)
        return levin_fail(error, LEVIN_INVALID, "a checkpoint cannot hold a parameter named '%s'.",
                          spec->name);
    if (spec->rank < 0 || spec->rank > LEVIN_MAX_RANK)
        return levin_fail(error, LEVIN_INVALID, "%s has %d axes, but the most is %d.", spec->name,
                          spec->rank, LEVIN_MAX_RANK);
    if (!shape_is_sound(spec->rank, spec->shape) || self->floats > MOST_ELEMENTS)
        return levin_fail(error, LEVIN_INVALID,
                          "%s would have the shape %s, which is empty or makes the model too large "
                          "for any machine's memory. Check the model's sizes.",
                          spec->name, shape.text);
    if (spec->init < LEVIN_INIT_CONSTANT || spec->init > LEVIN_INIT_NORMAL)
        return levin_fail(error, LEVIN_INVALID, "%s has init %d, which is no LEVIN_INIT_*.",
                          spec->name, spec->init);
    return LEVIN_OK;
}

static levin_status add_parameter(builder *self, levin_parameter spec, levin_node *added,
                                  levin_error *error)
{
    blueprint *graph = self->graph;
    levin_unit *unit = current_unit(self);
    const char *own = spec.name ? spec.name : "";
    char *name = NULL;
    if (asprintf(&name, "%s%s%s", unit->name, unit->name[0] && own[0] ? "." : "", own) < 0)
        return out_of_memory(error);
    spec.name = name;
    spec.struct_size = sizeof spec;
    const model_parameter parameter = {spec, graph->unit_count - 1, unit->count, 0};
    if (buffer_append(&self->parameters, &parameter, sizeof parameter, error) != LEVIN_OK) {
        free(name);
        return out_of_memory(error);
    }
    graph->parameters = (model_parameter *)self->parameters.data;
    node made = {.parameter = (int32_t)graph->parameter_count++, .learned = true};
    LEVIN_TRY(check_parameter(self, &spec, error));

    made.sample = levin_tensor_of(NULL, LEVIN_F32, spec.rank, spec.shape);
    const int64_t count = levin_tensor_count(&made.sample);
    graph->parameters[made.parameter].count = count;
    unit->count += (count + 15) / 16 * 16;
    unit->trainable |= !(spec.flags & LEVIN_PARAMETER_FROZEN);
    self->floats += count;
    return add_node(self, &made, added, error);
}

/* Notes that the current unit reads a node, which keeps a parameter's own unit entered. */
static levin_status use_node(builder *self, levin_node used, levin_error *error)
{
    blueprint *graph = self->graph;
    if (used < 0 || used >= graph->node_count)
        return levin_fail(error, LEVIN_INVALID, "%d is not a node of this graph.", used);
    if (used != 0 && used == graph->loss)
        return levin_fail(error, LEVIN_INVALID, "the loss cannot be an operation's input.");
    const node *source = &graph->nodes[graph->nodes[used].source];
    /* Outside training, dropout is a view too. */
    while (source->operation.code == LEVIN_OP_DROPOUT)
        source = &graph->nodes[graph->nodes[source->operation.inputs[0]].source];
    if (used != 0 && source->parameter >= 0)
        graph->units[source->unit].last_user = graph->unit_count - 1;
    return LEVIN_OK;
}

/* Layouts. */

/* Replaces a node with one of the given shape and layout, by a view or by a copy. */
static levin_status derive(builder *self, levin_node *x, int32_t code, const int64_t shape[3],
                           bool image, levin_error *error)
{
    node made = {.operation = levin_graph_op_of(code, *x, 0, 0),
                 .name = "copy",
                 .sample = levin_tensor_of(NULL, LEVIN_F32, 3, shape),
                 .batched = true,
                 .image = image};
    return add_node(self, &made, x, error);
}

static levin_status arrange(builder *self, levin_node *x, bool image, levin_error *error)
{
    const node *given = &self->graph->nodes[*x];
    if (given->image == image)
        return LEVIN_OK;
    const int64_t *shape = given->sample.shape;
    const bool alike = shape[0] == 1 || shape[1] * shape[2] == 1;
    return derive(self, x, alike ? LEVIN_OP_RESHAPE : LEVIN_OP_COPY, shape, image, error);
}

static bool works_on_images(const blueprint *graph, const levin_graph_op *operation)
{
    const node *a = &graph->nodes[operation->inputs[0]], *b = &graph->nodes[operation->inputs[1]];
    switch (operation->code) {
    case LEVIN_OP_CONVOLUTION:
    case LEVIN_OP_MAX_POOL:
    case LEVIN_OP_AVERAGE_POOL:
        return true;
    case LEVIN_OP_ADD:
    case LEVIN_OP_MULTIPLY:
    case LEVIN_OP_CONCATENATE:
        return b->batched && (a->image || b->image);
    default:
        return a->image && operation->code >= LEVIN_OP_RELU && operation->code <= LEVIN_OP_DROPOUT;
    }
}

/* Joins images as the row-major [H,W,C] that they are in memory. */
static levin_status join_images(builder *self, node *made, levin_node *added, levin_error *error)
{
    const levin_tensor joined = made->sample;
    for (int i = 0; i < 2; i++) {
        const int64_t *shape = self->graph->nodes[made->operation.inputs[i]].sample.shape;
        const int64_t stored[] = {shape[1], shape[2], shape[0]};
        LEVIN_TRY(derive(self, &made->operation.inputs[i], LEVIN_OP_RESHAPE, stored, false, error));
    }
    const int64_t stored[] = {joined.shape[1], joined.shape[2], joined.shape[0]};
    made->sample = levin_tensor_of(NULL, LEVIN_F32, 3, stored);
    made->operation.ints[0] = (made->operation.ints[0] + 2) % 3;
    made->image = false;
    LEVIN_TRY(add_node(self, made, added, error));
    return derive(self, added, LEVIN_OP_RESHAPE, joined.shape, true, error);
}

/* Operations. */

/* Kernels trust their indices, so the data's range must fit whatever it indexes. */
static levin_status check_range(builder *self, levin_node indices, int64_t size, const char *name,
                                levin_error *error)
{
    const blueprint *graph = self->graph;
    if (graph->nodes[indices].sample.type != LEVIN_I32)
        return LEVIN_OK;
    const bool tokens = graph->nodes[indices].source == graph->input;
    const int64_t range = tokens ? graph->schema.vocabulary : graph->schema.classes;
    int64_t *most = tokens ? &self->most_tokens : &self->most_classes;
    size = size ? size : range;
    if (size < range)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has room for %" PRId64 " %s, but the data has %" PRId64
                          ". Enlarge the model, or check the data.",
                          name, size, tokens ? "tokens" : "classes", range);
    *most = *most && *most < size ? *most : size;
    return LEVIN_OK;
}

static levin_status check_ranges(builder *self, const node *made, levin_error *error)
{
    const levin_node *inputs = made->operation.inputs;
    for (int i = 0; i < LEVIN_OP_INPUTS && !node_is_view(made); i++) {
        int64_t size = 0;
        if (made->operation.code == LEVIN_OP_EMBEDDING)
            size = self->graph->nodes[inputs[1]].sample.shape[0];
        if (made->operation.code == LEVIN_OP_CROSS_ENTROPY)
            size = made->sample.shape[made->sample.rank - 1];
        LEVIN_TRY(check_range(self, inputs[i], size, made->name, error));
    }
    return LEVIN_OK;
}

/* Copies a struct that may be shorter or longer than this core's. */
static void copy_sized(void *to, size_t size, const void *from)
{
    uint32_t given;
    memcpy(&given, from, sizeof given);
    memcpy(to, from, given < size ? given : size);
}

static levin_status name_operation(node *made, levin_error *error)
{
    const char *name = operation_name(made->operation.code);
    if (!name)
        return levin_fail(error, LEVIN_INVALID,
                          "operation %d is unknown. The model may need a newer Levin.",
                          made->operation.code);
    if (made->operation.code == LEVIN_OP_CUSTOM) {
        if (made->operation.custom)
            copy_sized(&made->custom, sizeof made->custom, made->operation.custom);
        if (!made->custom.forward)
            return levin_fail(error, LEVIN_INVALID,
                              "a custom operation needs its struct_size and `forward`.");
        name = made->custom.name ? made->custom.name : name;
    }
    (void)snprintf(made->name, sizeof made->name, "%s", name);
    return LEVIN_OK;
}

/* Kernels repeat only their second operand. */
static void put_larger_first(const blueprint *graph, levin_node inputs[2])
{
    const node *a = &graph->nodes[inputs[0]], *b = &graph->nodes[inputs[1]];
    if (!a->batched && (b->batched || b->sample.rank > a->sample.rank)) {
        const levin_node first = inputs[0];
        inputs[0] = inputs[1];
        inputs[1] = first;
    }
}

static levin_status add_operation(builder *self, node *made, levin_node *added, levin_error *error)
{
    blueprint *graph = self->graph;
    levin_graph_op *operation = &made->operation;
    if (self->own_code)
        return levin_fail(error, LEVIN_INVALID,
                          "a model with its own `forward` declares only units and parameters.");
    LEVIN_TRY(name_operation(made, error));
    for (int i = 0; i < LEVIN_OP_INPUTS; i++)
        LEVIN_TRY(use_node(self, operation->inputs[i], error));
    if (operation->code == LEVIN_OP_ADD || operation->code == LEVIN_OP_MULTIPLY)
        put_larger_first(graph, operation->inputs);
    LEVIN_TRY(node_infer(graph, made, error));
    LEVIN_TRY(check_ranges(self, made, error));
    if (operation->code == LEVIN_OP_DROPOUT && operation->reals[0] == 0) {
        *added = operation->inputs[0];
        return LEVIN_OK;
    }

    made->image = works_on_images(graph, operation);
    for (int i = 0; i < LEVIN_OP_INPUTS; i++)
        if (graph->nodes[operation->inputs[i]].batched)
            LEVIN_TRY(arrange(self, &operation->inputs[i], made->image, error));
    if (made->image && operation->code == LEVIN_OP_CONCATENATE)
        return join_images(self, made, added, error);
    if (!node_is_loss(made))
        return add_node(self, made, added, error);

    if (graph->loss)
        return levin_fail(error, LEVIN_INVALID, "a graph has one loss, and %s is its second.",
                          made->name);
    made->sample = levin_tensor_of(NULL, LEVIN_F64, 1, (int64_t[]){4}); /* A levin_totals. */
    made->batched = false;
    LEVIN_TRY(add_node(self, made, added, error));
    graph->loss = *added;
    return LEVIN_OK;
}

/* The table. */

static void on_unit(levin_graph *table, const char *name)
{
    builder *self = (builder *)table;
    levin_error cause;
    if (self->status == LEVIN_OK)
        remember(self, start_unit(self, name ? name : "", &cause), &cause);
}

static levin_node on_parameter(levin_graph *table, const levin_parameter *given)
{
    builder *self = (builder *)table;
    levin_error cause;
    levin_node added = 0;
    levin_parameter spec = {0};
    copy_sized(&spec, sizeof spec, given);
    if (self->status == LEVIN_OK)
        remember(self, add_parameter(self, spec, &added, &cause), &cause);
    return added;
}

static void on_tie(levin_graph *table, levin_node parameter)
{
    builder *self = (builder *)table;
    levin_error cause;
    if (self->status == LEVIN_OK)
        remember(self, use_node(self, parameter, &cause), &cause);
}

static levin_node on_apply(levin_graph *table, const levin_graph_op *given)
{
    builder *self = (builder *)table;
    levin_error cause;
    levin_node added = 0;
    node made = {0};
    copy_sized(&made.operation, sizeof made.operation, given);
    if (self->status == LEVIN_OK)
        remember(self, add_operation(self, &made, &added, &cause), &cause);
    return self->status == LEVIN_OK ? added : 0;
}

static levin_tensor on_shape(levin_graph *table, levin_node asked)
{
    const blueprint *graph = ((builder *)table)->graph;
    return graph->nodes[asked > 0 && asked < graph->node_count ? asked : 0].sample;
}

static levin_status add_data(builder *self, const levin_tensor *sample, levin_node *added,
                             levin_error *error)
{
    if (sample->type == 0)
        return LEVIN_OK;
    const shape_text shape = shape_format(sample->rank, sample->shape);
    if (sample->rank < 0 || sample->rank >= LEVIN_MAX_RANK ||
        !shape_is_sound(sample->rank, sample->shape))
        return levin_fail(error, LEVIN_INVALID,
                          "a sample of shape %s is empty, too large or has more than %d axes.",
                          shape.text, LEVIN_MAX_RANK - 1);
    node made = {.sample = levin_tensor_of(NULL, sample->type, sample->rank, sample->shape),
                 .parameter = -1,
                 .batched = true};
    return add_node(self, &made, added, error);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static levin_status check_names(const builder *self, levin_error *error)
{
    const blueprint *graph = self->graph;
    const char **names = calloc(graph->parameter_count + 1, sizeof *names);
    if (!names)
        return out_of_memory(error);
    for (uint32_t i = 0; i < graph->parameter_count; i++)
        names[i] = graph->parameters[i].spec.name;
    qsort(names, graph->parameter_count, sizeof *names, compare_names);
    levin_status status = LEVIN_OK;
    for (uint32_t i = 1; i < graph->parameter_count && status == LEVIN_OK; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            status = levin_fail(error, LEVIN_INVALID,
                                "model %s declares %s twice. To share it, use its node again.",
                                self->model, names[i]);
    free(names);
    return status;
}

levin_status blueprint_build(blueprint *self, const instance *model, const levin_schema *schema,
                             levin_error *error)
{
    const levin_model *table = model->table;
    builder making = {.table = {sizeof making.table, 0, 0, schema, on_unit, on_parameter, on_tie,
                                on_apply, on_shape},
                      .graph = self,
                      .model = model->identity->name,
                      .own_code = table->forward != NULL};
    if (!table->forward != !table->backward)
        return levin_fail(error, LEVIN_INVALID,
                          "model %s needs both `forward` and `backward`, or neither.",
                          making.model);
    self->schema = *schema;
    levin_node none;
    LEVIN_TRY(add_unit(&making, "", error));
    LEVIN_TRY(add_node(&making, &(node){.parameter = -1}, &none, error));
    LEVIN_TRY(add_data(&making, &schema->input, &self->input, error));
    LEVIN_TRY(add_data(&making, &schema->target, &self->target, error));
    making.table.input = self->input;
    making.table.target = self->target;

    const levin_status status = table->build(model->self, &making.table, error);
    if (making.status != LEVIN_OK) {
        *error = making.error;
        return making.status;
    }
    LEVIN_TRY(status);
    if (!making.own_code && !self->loss)
        return levin_fail(error, LEVIN_INVALID, "model %s has no loss. End it with levin_loss.",
                          making.model);
    if (making.most_tokens)
        self->schema.vocabulary = making.most_tokens;
    if (making.most_classes)
        self->schema.classes = making.most_classes;
    return check_names(&making, error);
}

void blueprint_free(blueprint *self)
{
    for (uint32_t i = 0; i < self->parameter_count; i++)
        free((char *)self->parameters[i].spec.name);
    for (uint32_t i = 0; i < self->unit_count; i++)
        free((char *)self->units[i].name);
    free(self->parameters);
    free(self->units);
    free(self->nodes);
}

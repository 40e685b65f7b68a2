#include "plugins/models/pt2/lowering/state.h"

#include "plugins/models/pt2/lowering/emit.h"

enum { MAX_CONSTANT_ELEMENTS = 1 << 28 };

typedef struct declaration {
    levin_node node;
    uint32_t unit; /* 0 for a buffer, which any unit may use. */
} declaration;

static declaration find_declaration(const lowering *self, const char *name)
{
    const levin_bytes *found = table_get(&self->states, bytes_of_text(name));
    declaration declared = {0};
    if (found)
        memcpy(&declared, found->data, sizeof declared);
    return declared;
}

static void add_declaration(lowering *self, const char *name, declaration declared)
{
    const levin_bytes bytes = {&declared, sizeof declared};
    require_ok(self, table_set(&self->states, bytes_of_text(name), bytes, &self->error));
}

static void start_unit(lowering *self, const char *module)
{
    char name[200];
    (void)snprintf(name, sizeof name, "%.180s", module[0] ? module : "model");
    /* A module's own parameters may be used both before and after its children's. */
    if (table_get(&self->unit_names, bytes_of_text(name)))
        (void)snprintf(name + strlen(name), 16, "@%u", self->unit_count);
    require_ok(self,
               table_set(&self->unit_names, bytes_of_text(name), bytes_of_text(""), &self->error));
    self->graph->unit(self->graph, name);
    self->unit = self->unit_count++;
}

static void advance_to(lowering *self, declaration declared)
{
    if (declared.unit > self->unit) {
        self->unit = declared.unit;
        self->ops->revisit(self->graph, self->unit);
    }
}

void state_enter_unit(lowering *self, const planned_node *planned)
{
    if (self->is_evaluation)
        advance_to(self, find_declaration(self, planned->opener->name));
    else
        start_unit(self, planned->unit);
}

static int is_trained(const lowering *self, const stored_tensor *tensor)
{
    return tensor->is_trainable && self->facts[tensor->value->index].reaches_loss;
}

static declaration declare_parameter(lowering *self, const stored_tensor *tensor,
                                     const levin_shape *shape)
{
    if (shape->rank > LEVIN_MAX_RANK)
        refuse(self, "the parameter %.100s has %d axes, and the limit is %d.", tensor->name,
               shape->rank, LEVIN_MAX_RANK);
    levin_parameter parameter = {.struct_size = sizeof parameter,
                                 .flags = LEVIN_PARAMETER_FULL_NAME |
                                          (is_trained(self, tensor) ? 0 : LEVIN_PARAMETER_FROZEN),
                                 .name = tensor->name,
                                 .rank = shape->rank,
                                 .init = LEVIN_INIT_FROM_MODEL};
    memcpy(parameter.shape, shape->sizes, sizeof parameter.shape);
    if (self->unit_count == 0)
        start_unit(self, "");
    return (declaration){emitted(self, self->graph->parameter(self->graph, &parameter)),
                         self->unit};
}

/* A buffer takes its first values before any weights are loaded, and one on the meta device has
 * none. It starts as zeros if a file must then supply it. */
static uint32_t buffer_flags(const lowering *self, const stored_tensor *tensor)
{
    if (!tensor->is_persistent)
        return LEVIN_BUFFER_FROM_MODEL | LEVIN_BUFFER_NOT_EXPORTED;
    const levin_host *host = self->host;
    const int is_loaded = host->run_option(host, "init-weights")->text
                              ? host->run_option(host, "strict-loading")->integer != 0
                              : host->run_option(host, "ckpt-path")->text != NULL;
    return tensor->has_data || !is_loaded ? LEVIN_BUFFER_FROM_MODEL : 0;
}

static levin_node declare(lowering *self, const stored_tensor *tensor, const levin_shape *shape)
{
    declaration declared = {0};
    if (tensor->role == STORED_PARAMETER && shape->type == LEVIN_F32)
        declared = declare_parameter(self, tensor, shape);
    else
        declared.node = EMIT(self, buffer, tensor->name, shape, 0, buffer_flags(self, tensor));
    add_declaration(self, tensor->name, declared);
    return declared.node;
}

/* The node of a tensor of --model.eval, which the training program has declared; or 0. */
static levin_node find_shared(lowering *self, const stored_tensor *tensor, const levin_shape *shape)
{
    const declaration declared = find_declaration(self, tensor->name);
    if (!declared.node && !tensor->is_persistent)
        return 0;
    const levin_shape known = self->ops->shape(self->graph, declared.node);
    if (known.type != shape->type || !same_sizes(&known, shape)) {
        self->node = NULL;
        refuse(self, "%.100s %s is not a tensor of --model. Export both from one module.",
               tensor->name, format_sizes(shape->rank, shape->sizes).text);
    }
    advance_to(self, declared);
    return declared.node;
}

static levin_node emit_constant(lowering *self, const stored_tensor *tensor,
                                const levin_shape *shape)
{
    if (tensor->count > MAX_CONSTANT_ELEMENTS)
        refuse(self, "uses the constant %.100s, of over 2^28 elements. Make it a buffer.",
               tensor->name);
    void *values = allocate(self, (size_t)tensor->count, (size_t)levin_type_size(shape->type));
    require_ok(self, program_read(self->program, tensor, values, &self->error));
    return EMIT(self, constant, shape, values);
}

binding *state_binding(lowering *self, const stored_tensor *tensor)
{
    const int32_t index = tensor->value->index;
    if (self->bindings[index])
        return self->bindings[index];
    const levin_shape shape = declared_shape(self, tensor->value);
    const int is_state =
        tensor->is_persistent || (tensor->role == STORED_BUFFER && self->facts[index].is_written);
    const levin_node state = self->is_evaluation ? find_shared(self, tensor, &shape)
                             : is_state          ? declare(self, tensor, &shape)
                                                 : 0;
    binding *bound =
        binding_new(self, node_term(state ? state : emit_constant(self, tensor, &shape)));
    bound->stored = tensor;
    bound->state = state;
    return self->bindings[index] = bound;
}

void state_finish(lowering *self, const stored_tensor *tensor)
{
    const stored_tensor *first = tensor->tied_to ? tensor->tied_to : tensor;
    if (!tensor->is_persistent && !tensor->update)
        return;
    if (tensor->count == 0) {
        levin_say(self->host, LEVIN_WARNING,
                  "%s has no elements, so checkpoints and exports leave it out.", tensor->name);
        return;
    }
    binding *bound = state_binding(self, first);
    if (tensor->update) {
        const term value = binding_read(self, binding_of(self, tensor->update));
        binding_write(self, bound, emit_term(self, value));
    }
    if (tensor->tied_to) {
        self->ops->alias(self->graph, bound->state, tensor->name);
        add_declaration(self, tensor->name, find_declaration(self, first->name));
    }
}

void state_warn_of_unreached(const lowering *self)
{
    const char *first = NULL;
    int count = 0;
    for (int32_t i = 0; i < self->program->stored_count; i++) {
        const stored_tensor *tensor = &self->program->stored[i];
        if (tensor->is_trainable && !tensor->tied_to && !is_trained(self, tensor) && count++ == 0)
            first = tensor->name;
    }
    if (count == 1)
        levin_say(self->host, LEVIN_WARNING,
                  "no gradient of the loss reaches %s, so it is not trained.", first);
    else if (count > 1)
        levin_say(self->host, LEVIN_WARNING,
                  "no gradient of the loss reaches %s and %d more, so they are not trained.", first,
                  count - 1);
}

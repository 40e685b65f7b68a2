/* A program's inputs and outputs. The signature lists them flat, and a pytree spec beside it says
 * in which tuples and dicts the Python caller has them, which gives their names. */
#include "plugins/models/pt2/reader/parse.h"

#include <stdlib.h>

enum { MAX_TREE_DEPTH = 32, MAX_NAME = 256 };

/* The keys of a dict, a model output, a dataclass or a named tuple, as a new reference; or NULL. */
static json_t *keys_of(const json_t *tree, const json_t *module)
{
    const char *text = text_at(tree, "context");
    json_t *context = json_loads(text, JSON_DECODE_ANY, NULL);
    const json_t *tuple =
        json_object_get(json_object_get(module, "treespec_namedtuple_fields"),
                        json_is_string(context) ? json_string_value(context) : text);
    json_t *keys = tuple ? json_object_get(tuple, "field_names")
                   : json_is_array(json_array_get(context, 0)) ? json_array_get(context, 0)
                                                               : context;
    json_incref(keys);
    json_decref(context);
    return keys;
}

/* Appends the name of each leaf to `leaves`. Without a key above it, a name starts with "_". */
static int name_leaves(const json_t *tree, const json_t *module, const char *name, int depth,
                       json_t *leaves)
{
    if (!json_is_string(json_object_get(tree, "type")))
        return json_array_append_new(leaves, json_string_nocheck(name));
    json_t *keys = keys_of(tree, module);
    int failed = depth > MAX_TREE_DEPTH;
    const json_t *children = json_object_get(tree, "children_spec");
    for (size_t i = 0; !failed && i < json_array_size(children); i++) {
        char indexed[MAX_NAME];
        (void)snprintf(indexed, sizeof indexed, "%.200s_%zu", name, i);
        const char *key = json_string_value(json_array_get(keys, i));
        failed = name_leaves(json_array_get(children, i), module, key ? key : indexed, depth + 1,
                             leaves);
    }
    json_decref(keys);
    return failed;
}

static const json_t *call_signature(const json_t *module)
{
    return json_object_get(json_array_get(json_object_get(module, "module_call_graph"), 0),
                           "signature");
}

/* The leaves' names of "in_spec" or "out_spec", as a new reference; or NULL. */
static json_t *leaf_names(const json_t *module, const char *which)
{
    json_t *spec = json_loads(text_at(call_signature(module), which), 0, NULL);
    json_t *leaves = spec ? json_array() : NULL;
    if (leaves && name_leaves(json_array_get(spec, 1), module, "", 0, leaves) != 0) {
        json_decref(leaves);
        leaves = NULL;
    }
    json_decref(spec);
    return leaves;
}

static const json_t *specs_of(const json_t *module, const char *which)
{
    return json_object_get(json_object_get(module, "signature"), which);
}

static levin_status parse_stored(parser *self, scope *names, const json_t *spec, stored_role role)
{
    static const char *const NAME_KEYS[] = {"parameter_name", "buffer_name",
                                            "tensor_constant_name"};
    const int32_t position = self->program->stored_count++;
    stored_tensor *tensor = &self->program->stored[position];
    tensor->role = role;
    tensor->is_persistent =
        role == STORED_PARAMETER || json_is_true(json_object_get(spec, "persistent"));
    tensor->name = pool_printf(&self->program->pool, "%s", text_at(spec, NAME_KEYS[role]));
    if (!tensor->name)
        return out_of_memory(self->error);
    if (strlen(tensor->name) > MAX_NAME || program_find(self->program, tensor->name))
        return parse_damaged(self, "the name %.200s is repeated, or has over %d bytes",
                             tensor->name, MAX_NAME);
    LEVIN_TRY(table_set(&self->program->stored_names, bytes_of_text(tensor->name),
                        (levin_bytes){&position, sizeof position}, self->error));
    return parse_tensor_definition(self, names, json_object_get(spec, "arg"), &tensor->value);
}

static size_t occurrences(const json_t *leaves, const json_t *leaf)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(leaves); i++)
        count += json_equal(json_array_get(leaves, i), leaf) != 0;
    return count;
}

/* Renames the leaves that are whole positional arguments as `forward` names them, since the
 * graph's own names are in lower case. */
static levin_status name_arguments(parser *self, const json_t *module, json_t *leaves)
{
    const json_t *names = json_object_get(call_signature(module), "forward_arg_names");
    for (size_t i = 0; i < json_array_size(leaves); i++) {
        const char *leaf = json_string_value(json_array_get(leaves, i));
        if (strncmp(leaf, "_0_", strlen("_0_")) != 0)
            continue;
        char *end = NULL;
        json_t *name = json_array_get(names, strtoul(leaf + strlen("_0_"), &end, 10));
        if (!*end && json_is_string(name) && json_array_set(leaves, i, name) != 0)
            return out_of_memory(self->error);
    }
    return LEVIN_OK;
}

static levin_status parse_user_input(parser *self, scope *names, const json_t *spec,
                                     const json_t *leaves, size_t position)
{
    const program_value *value = NULL;
    LEVIN_TRY(parse_definition(self, names, json_object_get(spec, "arg"), &value));
    if (!value)
        return LEVIN_OK;
    if (value->is_number)
        return levin_fail(self->error, LEVIN_INVALID,
                          "%s: the input %.200s is a Python number. Pass it as a tensor with a "
                          "batch axis, or leave it out of dynamic_shapes.",
                          self->program->archive.path, value->name);
    const json_t *leaf = json_array_get(leaves, position);
    const int has_key = leaf && json_string_value(leaf)[0] != '_' && occurrences(leaves, leaf) == 1;
    const char *name =
        has_key ? pool_printf(&self->program->pool, "%s", json_string_value(leaf)) : value->name;
    self->program->inputs[self->program->input_count++] = (program_port){name, value};
    return name ? LEVIN_OK : out_of_memory(self->error);
}

static levin_status parse_input_specs(parser *self, scope *names, const json_t *specs,
                                      const json_t *leaves)
{
    for (size_t i = 0, position = 0; i < json_array_size(specs); i++) {
        const json_t *spec = NULL;
        const char *kind = union_case(json_array_get(specs, i), &spec);
        if (strcmp(kind, "parameter") == 0)
            LEVIN_TRY(parse_stored(self, names, spec, STORED_PARAMETER));
        else if (strcmp(kind, "buffer") == 0)
            LEVIN_TRY(parse_stored(self, names, spec, STORED_BUFFER));
        else if (strcmp(kind, "tensor_constant") == 0)
            LEVIN_TRY(parse_stored(self, names, spec, STORED_CONSTANT));
        else if (strcmp(kind, "user_input") == 0 || strcmp(kind, "constant_input") == 0)
            LEVIN_TRY(parse_user_input(self, names, spec, leaves, position++));
        else
            return levin_fail(
                self->error, LEVIN_INVALID,
                "%s has an input of the kind \"%.100s\", and Levin runs only programs "
                "on tensors.",
                self->program->archive.path, kind);
    }
    return LEVIN_OK;
}

/* Names the leaves of the inputs or outputs, within the limit on their number. */
static levin_status find_leaves(parser *self, const json_t *module, const char *which,
                                json_t **leaves)
{
    *leaves = leaf_names(module, which);
    if (!*leaves)
        return parse_damaged(self, "its %s cannot be read", which);
    if (json_array_size(*leaves) > PROGRAM_MAX_PORTS)
        return levin_fail(self->error, LEVIN_INVALID,
                          "%s has %zu inputs or outputs, and the limit is %d.",
                          self->program->archive.path, json_array_size(*leaves), PROGRAM_MAX_PORTS);
    return LEVIN_OK;
}

levin_status parse_inputs(parser *self, scope *names, const json_t *module)
{
    program *owner = self->program;
    const json_t *specs = specs_of(module, "input_specs");
    owner->stored = pool_array(&owner->pool, json_array_size(specs), sizeof *owner->stored);
    owner->inputs = pool_array(&owner->pool, json_array_size(specs), sizeof *owner->inputs);
    if (!owner->stored || !owner->inputs)
        return out_of_memory(self->error);
    json_t *leaves = NULL;
    levin_status status = find_leaves(self, module, "in_spec", &leaves);
    if (status == LEVIN_OK)
        status = name_arguments(self, module, leaves);
    if (status == LEVIN_OK)
        status = parse_input_specs(self, names, specs, leaves);
    json_decref(leaves);
    return status;
}

static levin_status add_output(parser *self, const program_value *value, const json_t *leaves,
                               size_t position)
{
    const json_t *leaf = json_array_get(leaves, position);
    if (!leaf)
        return parse_damaged(self, "an output has no name");
    const char *key = json_string_value(leaf);
    pool *memory = &self->program->pool;
    const char *name = occurrences(leaves, leaf) > 1 ? pool_printf(memory, "%s_%zu", key, position)
                       : !key[0] || key[0] == '_'    ? pool_printf(memory, "output%s", key)
                                                     : pool_printf(memory, "%s", key);
    self->program->outputs[self->program->output_count++] = (program_port){name, value};
    return name ? LEVIN_OK : out_of_memory(self->error);
}

static levin_status add_update(parser *self, const program_value *value, const char *name)
{
    stored_tensor *tensor = program_find(self->program, name);
    if (!tensor || tensor->role != STORED_BUFFER)
        return parse_damaged(self, "it updates %.200s, which is no buffer", name);
    tensor->update = value;
    return LEVIN_OK;
}

static levin_status parse_output_specs(parser *self, const scope *names, const json_t *specs,
                                       const json_t *leaves)
{
    for (size_t i = 0, position = 0; i < json_array_size(specs); i++) {
        const json_t *spec = NULL;
        const char *kind = union_case(json_array_get(specs, i), &spec);
        argument result = {0};
        LEVIN_TRY(parse_argument(self, names, json_object_get(spec, "arg"), &result));
        const int is_value = result.kind == ARGUMENT_VALUE;
        if (strcmp(kind, "user_output") == 0) {
            if (is_value && !result.value->is_number)
                LEVIN_TRY(add_output(self, result.value, leaves, position));
            position++;
        } else if (strcmp(kind, "buffer_mutation") == 0 && is_value) {
            LEVIN_TRY(add_update(self, result.value, text_at(spec, "buffer_name")));
        } else if (strcmp(kind, "user_input_mutation") != 0) {
            return levin_fail(self->error, LEVIN_INVALID,
                              "%s has an output of the kind \"%.100s\". Save the result of "
                              "torch.export.export as it is.",
                              self->program->archive.path, kind);
        }
    }
    return LEVIN_OK;
}

levin_status parse_outputs(parser *self, const scope *names, const json_t *module)
{
    program *owner = self->program;
    const json_t *specs = specs_of(module, "output_specs");
    owner->outputs = pool_array(&owner->pool, json_array_size(specs), sizeof *owner->outputs);
    if (!owner->outputs)
        return out_of_memory(self->error);
    json_t *leaves = NULL;
    levin_status status = find_leaves(self, module, "out_spec", &leaves);
    if (status == LEVIN_OK)
        status = parse_output_specs(self, names, specs, leaves);
    json_decref(leaves);
    return status;
}

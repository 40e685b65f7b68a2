/* A graph's nodes, with where each came from in the user's code. */
#include "plugins/models/pt2/reader/parse.h"

#include <stdlib.h>

/* The innermost frame of a Python traceback that lies outside PyTorch, or else the innermost. */
static const char *user_frame(const char *trace)
{
    const char *last = NULL, *last_outside = NULL;
    for (const char *frame = trace; (frame = strstr(frame, "File \"")); frame++) {
        const size_t length = strcspn(frame, "\n");
        last = frame;
        if (!memmem(frame, length, "-packages/torch/", strlen("-packages/torch/")))
            last_outside = frame;
        frame += length - 1;
    }
    return last_outside ? last_outside : last;
}

/* Turns `File "a.py", line 3, in f\n  code` into `a.py:3: code`. */
static const char *source_line(pool *memory, const char *trace)
{
    const char *file = user_frame(trace);
    const char *line = file ? strstr(file + strlen("File \""), "\", line ") : NULL;
    if (!line)
        return "";
    file += strlen("File \"");
    const char *name = memrchr(file, '/', (size_t)(line - file));
    name = name ? name + 1 : file;
    const char *code = line + strcspn(line, "\n");
    code += strspn(code, "\n ");
    const int length = strncmp(code, "File \"", strlen("File \"")) ? (int)strcspn(code, "\n") : 0;
    return pool_printf(memory, "%.*s:%ld%s%.*s", (int)(line - name), name,
                       strtol(line + strlen("\", line "), NULL, 10), length ? ": " : "", length,
                       code);
}

/* Turns "KEY,PATH,CLASS;KEY,PATH,CLASS" into "PATH;PATH;". */
static const char *module_paths(pool *memory, const char *stack)
{
    char *paths = pool_array(memory, strlen(stack) + 2, 1), *end = paths;
    for (const char *path = stack; paths && path && (path = strchr(path, ','));) {
        const size_t length = strcspn(++path, ",;");
        end = mempcpy(end, path, length);
        *end++ = ';';
        path = strchr(path, ';');
    }
    return paths;
}

/* Inlines the graph that is a node's argument number `position`. Its operands follow it. */
static levin_status inline_graph(parser *self, scope *outer, scope *inner, const json_t *node,
                                 size_t position)
{
    const json_t *arguments = json_object_get(node, "inputs");
    const json_t *wrapped = json_object_get(json_array_get(arguments, position), "arg");
    inner->graph = json_object_get(json_object_get(wrapped, "as_graph"), "graph");
    if (!inner->graph || inner->depth > PROGRAM_MAX_NESTING)
        return parse_damaged(self, "a no_grad or autocast block is empty, or nested over %d deep",
                             PROGRAM_MAX_NESTING);
    size_t i = 0;
    const json_t *item = NULL;
    json_array_foreach(json_object_get(inner->graph, "inputs"), i, item)
    {
        const json_t *operand = json_object_get(json_array_get(arguments, position + 1 + i), "arg");
        argument meaning = {0};
        LEVIN_TRY(parse_argument(self, outer, operand, &meaning));
        LEVIN_TRY(parse_alias(self, inner, item, &meaning));
    }
    LEVIN_TRY(parse_nodes(self, inner));

    const json_t *results = json_object_get(node, "outputs");
    const json_t *list = json_object_get(json_array_get(results, 0), "as_tensors");
    json_array_foreach(json_object_get(inner->graph, "outputs"), i, item)
    {
        argument meaning = {0};
        LEVIN_TRY(parse_argument(self, inner, item, &meaning));
        LEVIN_TRY(parse_alias(self, outer, json_array_get(list ? list : results, i), &meaning));
    }
    return LEVIN_OK;
}

static levin_status parse_block(parser *self, scope *outer, const json_t *node, int is_autocast)
{
    const json_t *first =
        json_object_get(json_array_get(json_object_get(node, "inputs"), 0), "arg");
    scope inner = {.depth = outer->depth + 1,
                   .without_gradient = is_autocast
                                           ? outer->without_gradient
                                           : json_is_false(json_object_get(first, "as_bool"))};
    const levin_status status = inline_graph(self, outer, &inner, node, is_autocast ? 4 : 1);
    table_free(&inner.values);
    return status;
}

static levin_status parse_arguments(parser *self, const scope *names, const json_t *arguments,
                                    program_node *node)
{
    pool *memory = &self->program->pool;
    node->argument_count = (uint32_t)json_array_size(arguments);
    node->arguments = pool_array(memory, node->argument_count, sizeof *node->arguments);
    if (!node->arguments)
        return out_of_memory(self->error);
    for (uint32_t i = 0; i < node->argument_count; i++) {
        const json_t *named = json_array_get(arguments, i);
        argument *parsed = &node->arguments[i];
        if (!(parsed->name = pool_printf(memory, "%s", text_at(named, "name"))))
            return out_of_memory(self->error);
        LEVIN_TRY(parse_argument(self, names, json_object_get(named, "arg"), parsed));
    }
    return LEVIN_OK;
}

static levin_status parse_results(parser *self, scope *names, const json_t *results,
                                  program_node *node)
{
    size_t i = 0, count = 0;
    const json_t *result = NULL;
    json_array_foreach(results, i, result) count +=
        1 + json_array_size(json_object_get(result, "as_tensors"));
    node->results = pool_array(&self->program->pool, count, sizeof(void *));
    if (!node->results)
        return out_of_memory(self->error);
    json_array_foreach(results, i, result)
    {
        const json_t *list = json_object_get(result, "as_tensors");
        for (size_t j = 0; j < (list ? json_array_size(list) : 1); j++)
            LEVIN_TRY(parse_definition(self, names, list ? json_array_get(list, j) : result,
                                       &node->results[node->result_count++]));
    }
    return LEVIN_OK;
}

static levin_status parse_node(parser *self, scope *names, const json_t *json)
{
    program *owner = self->program;
    const char *target = text_at(json, "target");
    if (strncmp(target, "torch.ops.", strlen("torch.ops.")) == 0)
        target += strlen("torch.ops.");
    if (++owner->node_count > PROGRAM_MAX_NODES)
        return levin_fail(self->error, LEVIN_INVALID, "%s has more nodes than the limit of %d.",
                          owner->archive.path, PROGRAM_MAX_NODES);
    const int is_autocast = strcmp(target, "higher_order.wrap_with_autocast") == 0;
    if (is_autocast || strcmp(target, "higher_order.wrap_with_set_grad_enabled") == 0)
        return parse_block(self, names, json, is_autocast);

    const json_t *metadata = json_object_get(json, "metadata");
    program_node *node = pool_array(&owner->pool, 1, sizeof *node);
    if (!node || !(node->target = pool_printf(&owner->pool, "%s", target)) ||
        !(node->source = source_line(&owner->pool, text_at(metadata, "stack_trace"))) ||
        !(node->modules = module_paths(&owner->pool, text_at(metadata, "nn_module_stack"))))
        return out_of_memory(self->error);
    node->without_gradient = (uint8_t)names->without_gradient;
    LEVIN_TRY(parse_arguments(self, names, json_object_get(json, "inputs"), node));
    LEVIN_TRY(parse_results(self, names, json_object_get(json, "outputs"), node));
    *self->last_link = node;
    self->last_link = &node->next;
    return LEVIN_OK;
}

levin_status parse_nodes(parser *self, scope *names)
{
    size_t i = 0;
    const json_t *node = NULL;
    json_array_foreach(json_object_get(names->graph, "nodes"), i, node)
        LEVIN_TRY(parse_node(self, names, node));
    return LEVIN_OK;
}

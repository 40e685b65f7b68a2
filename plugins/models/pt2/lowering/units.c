/* Divides a program into units, which strategies shard and recomputation repeats.
 *
 * A node belongs to the outermost numbered module around it, such as "layers.3", that holds at most
 * half of the parameters; or else to the innermost module. A run of nodes of one module starts a
 * unit if it is the first to use some parameter, and otherwise joins the unit before it. */
#include "plugins/models/pt2/lowering/analysis.h"

#include <ctype.h>

static int64_t parameters_in(const lowering *self, levin_bytes module)
{
    const levin_bytes *found = table_get(&self->module_sizes, module);
    int64_t count = 0;
    if (found)
        memcpy(&count, found->data, sizeof count);
    return count;
}

static void count_parameters(lowering *self, const stored_tensor *tensor)
{
    for (const char *end = tensor->name; end; end = strchr(end + (*end != '\0'), '.')) {
        const levin_bytes module = {tensor->name, (uint64_t)(end - tensor->name)};
        const int64_t count = parameters_in(self, module) + tensor->count;
        require_ok(self, table_set(&self->module_sizes, module, (levin_bytes){&count, sizeof count},
                                   &self->error));
    }
}

static int is_numbered(const char *path, size_t length)
{
    size_t start = length;
    while (start > 0 && isdigit((unsigned char)path[start - 1]))
        start--;
    return start < length && (start == 0 || path[start - 1] == '.');
}

static levin_bytes module_of(const lowering *self, const program_node *node)
{
    const int64_t half = parameters_in(self, bytes_of_text("")) / 2;
    levin_bytes module = bytes_of_text("");
    for (const char *path = node->modules; *path; path += module.size + 1) {
        module = (levin_bytes){path, strcspn(path, ";")};
        if (is_numbered(path, module.size) && parameters_in(self, module) <= half)
            break;
    }
    return module;
}

/* Marks the arguments as used, and returns a parameter among them that was not yet. */
static const stored_tensor *first_use(lowering *self, const argument *arguments, uint32_t count)
{
    const stored_tensor *found = NULL;
    for (const argument *given = arguments; given < arguments + count; given++) {
        const stored_tensor *stored = NULL;
        if (given->kind == ARGUMENT_LIST) {
            stored = first_use(self, given->items, given->count);
        } else if (given->kind == ARGUMENT_VALUE) {
            stored = self->facts[given->value->index].stored;
            value_facts *facts = &self->facts[(stored ? stored->value : given->value)->index];
            if (facts->is_used || (stored && stored->role != STORED_PARAMETER))
                continue;
            facts->is_used = 1;
        }
        found = found ? found : stored;
    }
    return found;
}

void plan_units(lowering *self)
{
    table_free(&self->module_sizes);
    for (int32_t i = 0; i < self->program->stored_count; i++)
        if (self->program->stored[i].role == STORED_PARAMETER)
            count_parameters(self, &self->program->stored[i]);

    planned_node *run = NULL;
    levin_bytes current = {0};
    for (int32_t n = 0; n < self->plan_count; n++) {
        const program_node *node = self->plan[n].node;
        const levin_bytes module = module_of(self, node);
        if (!run || module.size != current.size ||
            memcmp(module.data, current.data, module.size) != 0) {
            run = &self->plan[n];
            current = module;
        }
        const stored_tensor *parameter = first_use(self, node->arguments, node->argument_count);
        if (parameter && !run->unit) {
            run->unit = memcpy(allocate(self, current.size + 1, 1), current.data, current.size);
            run->opener = parameter;
        }
    }
}

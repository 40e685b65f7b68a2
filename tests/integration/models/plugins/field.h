#ifndef LEVIN_TESTS_FIELD_H
#define LEVIN_TESTS_FIELD_H

#include <levin/tensor.h>
#include <string.h>

static inline levin_status find_field(levin_graph *graph, const char *name, levin_node *found,
                                      levin_error *error)
{
    for (uint32_t i = 0; i < graph->field_count; i++) {
        if (strcmp(graph->fields[i].name, name) == 0) {
            *found = graph->ops->field(graph, i);
            return LEVIN_OK;
        }
    }
    return levin_fail(error, LEVIN_INVALID, "the model needs the field %s.", name);
}

#endif

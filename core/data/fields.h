/* Binds the tensors that a model reads to those that a data set supplies.
 *
 * Both sides number their tensors by SLOT_*: the schema's input and target, and then the named
 * fields. Fields are matched by name, so files may list them in any order, and need only have those
 * that are read. */
#ifndef LEVIN_CORE_FIELDS_H
#define LEVIN_CORE_FIELDS_H

#include "core/runtime/network.h"

typedef struct bound_tensor {
    uint32_t slot, source; /* The model's slot, and the data set's. */
    int64_t bytes;         /* Of a sample, leaving out its variable axes. */
    int32_t variable_rank; /* How many of those it has. */
} bound_tensor;

/* Starts zeroed. */
typedef struct field_binding {
    bound_tensor *tensors;
    uint32_t count, slot_count;
    /* The bounds of the length that a batch is padded to. They are equal if the model or the data
     * fixes it, and 0 if no axis varies. */
    int64_t shortest, longest;
} field_binding;

/* Fails if a plugin has described its fields wrongly. `name` is the data's, for messages. */
levin_status fields_check(const instance *plugin, const levin_dataset *set, const char *name,
                          levin_error *error);
/* Fails if the set's schema does not fit the model's. The target counts only if `with_target`. */
levin_status fields_check_schema(const levin_dataset *set, const model_data *model,
                                 bool with_target, const char *part, const char *name,
                                 levin_error *error);
/* Widens `fields` to cover a set's too, as when each file is padded to a length of its own. An axis
 * whose sizes differ becomes variable; `difference`, if it is empty, then says which. */
void fields_merge(levin_field *fields, uint32_t count, const levin_dataset *set, const char *name,
                  levin_error *difference);
/* The longest variable axis of any of the fields, or 0. */
int64_t fields_longest_axis(const levin_field *fields, uint32_t count);
/* A bound on the `longest` of any binding of the two, for planning. */
int64_t fields_longest(const levin_dataset *set, const model_data *model);

/* Fails, naming the field, unless the set has all that the planned network reads in that mode. */
levin_status field_binding_create(field_binding *self, const levin_dataset *set, const char *name,
                                  const network *net, int32_t mode, levin_error *error);
void field_binding_free(field_binding *self);

static inline int64_t bound_tensor_bytes(const bound_tensor *self, int64_t length)
{
    int64_t bytes = self->bytes;
    for (int32_t axis = 0; axis < self->variable_rank; axis++)
        bytes *= length;
    return bytes;
}

#endif

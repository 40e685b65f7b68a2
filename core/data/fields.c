#include "core/data/fields.h"
#include "core/config/json.h"
#include "sdk/support/comma_list.h"
#include "sdk/support/integers.h"
#include "sdk/support/shape.h"

#include <stdlib.h>
#include <string.h>

/* With at most a billion samples in a batch, no size in bytes overflows. */
#define MAX_SAMPLE_BYTES (INT64_C(1) << 33)

static bool varies(const levin_field *field, int32_t axis)
{
    return field->variable_axes >> axis & 1;
}

static const levin_field *find_field(const levin_dataset *set, const char *name)
{
    for (uint32_t i = 0; i < set->field_count; i++)
        if (strcmp(set->fields[i].name, name) == 0)
            return &set->fields[i];
    return NULL;
}

/* Returns such as "int64 [<=12,4]". */
static shape_text describe(const levin_field *field)
{
    static const char *const types[] = {
        [LEVIN_F32] = "float32",  [LEVIN_F64] = "float64", [LEVIN_I32] = "int32",
        [LEVIN_U8] = "uint8",     [LEVIN_I64] = "int64",   [LEVIN_BOOL] = "bool",
        [LEVIN_BF16] = "bfloat16"};
    shape_text result;
    const size_t size = sizeof result.text;
    size_t used = (size_t)snprintf(result.text, size, "%s [", types[field->type]);
    for (int32_t axis = 0; axis < field->rank; axis++)
        used += (size_t)snprintf(result.text + used, size - used, "%s%s%" PRId64, axis ? "," : "",
                                 varies(field, axis) ? "<=" : "", field->shape[axis]);
    (void)snprintf(result.text + used, size - used, "]");
    return result;
}

/* Returns what is wrong with a field, or NULL. */
static const char *fault_of(const levin_data *table, const levin_dataset *set,
                            const levin_field *field)
{
    if (!field->name[0] || !memchr(field->name, '\0', sizeof field->name) ||
        !text_is_utf8(field->name))
        return "its name is not 1 to 63 bytes of UTF-8";
    if (find_field(set, field->name) != field)
        return "an earlier field has its name";
    if (field->type < LEVIN_F32 || field->type > LEVIN_BF16 || field->type == LEVIN_F64)
        return "a field cannot have that type";
    if (field->rank < 0 || field->rank > LEVIN_MAX_RANK || field->variable_axes >> field->rank)
        return "its rank or its variable axes are out of range";
    int64_t bytes = levin_type_size(field->type);
    for (int32_t axis = 0; axis < field->rank; axis++)
        if (field->shape[axis] < 1 || __builtin_mul_overflow(bytes, field->shape[axis], &bytes) ||
            bytes > MAX_SAMPLE_BYTES)
            return "a sample of it is empty, or larger than 8 GiB";
    return field->variable_axes && !table->length ? "a variable axis needs the plugin's `length`"
                                                  : NULL;
}

levin_status fields_check(const instance *plugin, const levin_dataset *set, const char *name,
                          levin_error *error)
{
    if (set->column_count > 0 && !(set->columns && ((const levin_data *)plugin->table)->cell))
        return levin_fail(error, LEVIN_INVALID,
                          "the data plugin %s gave %s columns, which need names and its `cell`.",
                          plugin->identity->name, name);
    for (uint32_t i = 0; i < set->field_count; i++) {
        const char *fault = fault_of(plugin->table, set, &set->fields[i]);
        if (fault)
            return levin_fail(error, LEVIN_INVALID,
                              "the data plugin %s gave %s the field \"%.63s\", but %s.",
                              plugin->identity->name, name, set->fields[i].name, fault);
    }
    return LEVIN_OK;
}

static bool same_shape(const levin_tensor *a, const levin_tensor *b)
{
    return a->type == b->type && a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

/* A plugin's own check gives a better message, but the model must be safe from a plugin without
 * one. */
levin_status fields_check_schema(const levin_dataset *set, const model_data *model,
                                 bool with_target, const char *part, const char *name,
                                 levin_error *error)
{
    const levin_schema *found = &set->schema, *wanted = &model->schema;
    const char *fault = NULL;
    with_target &= wanted->target.type != 0;
    if (with_target && found->target.type == 0)
        return levin_fail(error, LEVIN_INVALID, "%s has no targets.", name);
    if (wanted->input.type &&
        (!same_shape(&found->input, &wanted->input) || found->vocabulary > wanted->vocabulary))
        fault = "inputs";
    else if (with_target &&
             (!same_shape(&found->target, &wanted->target) || found->classes > wanted->classes))
        fault = "targets";
    if (fault)
        return levin_fail(error, LEVIN_INVALID,
                          "the %s %s in %s differ in type, shape or range from those that the "
                          "model was built for.",
                          part, fault, name);
    if (with_target && set->flags & LEVIN_DATASET_IGNORES_LABELS && !model->ignores_labels)
        return levin_fail(error, LEVIN_INVALID,
                          "the %s targets in %s include -100, but the model was built for data in "
                          "which no label is ignored. Leave those samples out.",
                          part, name);
    return LEVIN_OK;
}

int64_t fields_longest_axis(const levin_field *fields, uint32_t count)
{
    int64_t longest = 0;
    for (uint32_t i = 0; i < count; i++)
        for (int32_t axis = 0; axis < fields[i].rank; axis++)
            if (varies(&fields[i], axis))
                longest = max_i64(longest, fields[i].shape[axis]);
    return longest;
}

/* The length that an axis forces on every batch because it varies on one side only, or else 0. */
static int64_t forced_length(const levin_field *found, const levin_field *wanted, int32_t axis)
{
    if (varies(found, axis) == varies(wanted, axis))
        return 0;
    return varies(found, axis) ? wanted->shape[axis] : found->shape[axis];
}

int64_t fields_longest(const levin_dataset *set, const model_data *model)
{
    int64_t longest = model->field_count ? fields_longest_axis(set->fields, set->field_count) : 0;
    for (uint32_t i = 0; i < model->field_count; i++) {
        const levin_field *wanted = &model->fields[i], *found = find_field(set, wanted->name);
        for (int32_t axis = 0; found && found->rank == wanted->rank && axis < found->rank; axis++)
            longest = max_i64(longest, forced_length(found, wanted, axis));
    }
    return longest;
}

static levin_status refuse_shape(const levin_field *found, const levin_field *wanted,
                                 const char *name, levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID,
                      "a sample's %s is %s in %s, but the model was built for %s%s.", wanted->name,
                      describe(found).text, name, describe(wanted).text,
                      wanted->variable_axes ? ", with one length for all variable axes" : "");
}

/* Labels that a set lacks must still fit its inputs, so their axes of the old size vary too. */
static void vary_missing(levin_field *fields, uint32_t count, const levin_dataset *set,
                         int64_t size)
{
    for (levin_field *field = fields; field < fields + count; field++)
        for (int32_t axis = 0; !find_field(set, field->name) && axis < field->rank; axis++)
            field->variable_axes |= (uint32_t)(field->shape[axis] == size) << axis;
}

void fields_merge(levin_field *fields, uint32_t count, const levin_dataset *set, const char *name,
                  levin_error *difference)
{
    for (levin_field *field = fields; field < fields + count; field++) {
        const levin_field *found = find_field(set, field->name);
        for (int32_t axis = 0; found && found->rank == field->rank && axis < field->rank; axis++) {
            const int64_t size = field->shape[axis], other = found->shape[axis];
            if (!varies(field, axis) && (varies(found, axis) ? other > size : other != size)) {
                if (!difference->message[0])
                    (void)refuse_shape(found, field, name, difference);
                field->variable_axes |= 1U << axis;
                vary_missing(fields, count, set, size);
            }
            if (varies(field, axis))
                field->shape[axis] = max_i64(size, other);
        }
    }
}

static levin_status refuse_missing(const levin_dataset *set, const char *name, const char *field,
                                   levin_error *error)
{
    char names[400] = "";
    for (uint32_t i = 0; i < set->field_count; i++)
        comma_list_add(names, sizeof names, set->fields[i].name);
    return levin_fail(error, LEVIN_INVALID,
                      "%s has no field named %s, which the model reads. It has %s.", name, field,
                      names[0] ? names : "no named fields");
}

/* Whether a field fits the model's. `*forced` is the length that the fields so far force, or 0. */
static bool fits(const levin_field *found, const levin_field *wanted, int64_t *forced)
{
    if (found->type != wanted->type || found->rank != wanted->rank)
        return false;
    for (int32_t axis = 0; axis < found->rank; axis++) {
        const int64_t length = forced_length(found, wanted, axis);
        if (length && *forced && length != *forced)
            return false;
        *forced = length ? length : *forced;
        if (!varies(found, axis) && !varies(wanted, axis) &&
            found->shape[axis] != wanted->shape[axis])
            return false;
    }
    return true;
}

static levin_status bind_field(field_binding *self, const levin_dataset *set, const char *name,
                               const levin_field *wanted, uint32_t slot, levin_error *error)
{
    const levin_field *found = find_field(set, wanted->name);
    if (!found)
        return refuse_missing(set, name, wanted->name, error);
    if (!fits(found, wanted, &self->shortest))
        return refuse_shape(found, wanted, name, error);
    bound_tensor *bound = &self->tensors[self->count++];
    *bound = (bound_tensor){slot, SLOT_FIELDS + (uint32_t)(found - set->fields),
                            levin_type_size(found->type)};
    for (int32_t axis = 0; axis < found->rank; axis++) {
        bound->variable_rank += varies(found, axis);
        if (varies(found, axis))
            self->longest = max_i64(self->longest, found->shape[axis]);
        else
            bound->bytes *= found->shape[axis];
    }
    return LEVIN_OK;
}

static void bind_schema_tensor(field_binding *self, const levin_tensor *sample, uint32_t slot)
{
    self->tensors[self->count++] =
        (bound_tensor){slot, slot, levin_tensor_count(sample) * levin_type_size(sample->type)};
}

static levin_status bound_length(field_binding *self, const char *name, levin_error *error)
{
    if (self->shortest && self->longest > self->shortest)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has a sample of length %" PRId64 ", but the model, or another of its "
                          "fields, fixes the length at %" PRId64 ".",
                          name, self->longest, self->shortest);
    self->longest = max_i64(self->longest, self->shortest);
    for (const bound_tensor *each = self->tensors; each < self->tensors + self->count; each++) {
        int64_t bytes = each->bytes;
        for (int32_t axis = 0; axis < each->variable_rank; axis++)
            if (__builtin_mul_overflow(bytes, self->longest, &bytes) || bytes > MAX_SAMPLE_BYTES)
                return levin_fail(error, LEVIN_INVALID,
                                  "padded to a length of %" PRId64 ", a sample of %s is larger "
                                  "than 8 GiB.",
                                  self->longest, name);
    }
    return LEVIN_OK;
}

levin_status field_binding_create(field_binding *self, const levin_dataset *set, const char *name,
                                  const network *net, int32_t mode, levin_error *error)
{
    const model_data *model = &network_spec(net)->data;
    self->slot_count = SLOT_FIELDS + model->field_count;
    self->tensors = calloc(self->slot_count, sizeof *self->tensors);
    if (!self->tensors)
        return out_of_memory(error);
    /* A plugin without fields always fills the inputs. */
    if (set->field_count == 0 || network_reads(net, mode, SLOT_INPUT))
        bind_schema_tensor(self, &set->schema.input, SLOT_INPUT);
    if (network_reads(net, mode, SLOT_TARGET)) {
        LEVIN_TRY(fields_check_schema(set, model, true, "sample", name, error));
        bind_schema_tensor(self, &set->schema.target, SLOT_TARGET);
    }
    for (uint32_t i = 0; i < model->field_count; i++)
        if (network_reads(net, mode, SLOT_FIELDS + i))
            LEVIN_TRY(bind_field(self, set, name, &model->fields[i], SLOT_FIELDS + i, error));
    return bound_length(self, name, error);
}

void field_binding_free(field_binding *self)
{
    free(self->tensors);
    *self = (field_binding){0};
}

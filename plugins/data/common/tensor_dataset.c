#include "plugins/data/common/tensor_dataset.h"

#include "sdk/support/buffer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Without --data.classes, a label above both MAX_INFERRED_CLASSES and the number of samples is an
 * error, since it is unlikely to be a class index. */
enum { MAX_INFERRED_CLASSES = 1 << 16, MAX_VOCABULARY = 1 << 24 };

typedef struct tensor_dataset {
    array inputs, targets;
    levin_schema schema;
    int ignores_labels;
} tensor_dataset;

static int is_byte(element_type type)
{
    return type.kind == ELEMENT_UNSIGNED && type.size == 1;
}

static levin_status check_finite(const levin_host *host, const array *values, levin_error *error)
{
    return array_check_floats(host, values, 0, values->shape[0] * values->width, FINITE_ONLY,
                              error);
}

static levin_status check_shape(const array *values, levin_tensor *found,
                                const levin_tensor *expected, levin_error *error)
{
    char what[512];
    (void)snprintf(what, sizeof what, "%s: the samples of %s", values->path, values->name);
    LEVIN_TRY(shape_check(what, found, expected, error));
    *found = *expected;
    return LEVIN_OK;
}

static levin_status describe_inputs(const levin_host *host, const levin_data_request *request,
                                    tensor_dataset *set, levin_error *error)
{
    const array *inputs = &set->inputs;
    const levin_schema *expected = request->expected;
    const int tokens = request->context > 0 && inputs->rank == 2 && !element_is_real(inputs->type);
    /* A scalar sample becomes [1], and an image [H,W] becomes [1,H,W]. */
    int64_t shape[LEVIN_MAX_RANK] = {1};
    const int added = inputs->rank == 1 || inputs->rank == 3;
    memcpy(shape + added, inputs->shape + 1, (size_t)(inputs->rank - 1) * sizeof *shape);
    set->schema.input =
        levin_tensor_of(NULL, tokens ? LEVIN_I32 : LEVIN_F32, inputs->rank - 1 + added, shape);
    if (expected)
        LEVIN_TRY(check_shape(inputs, &set->schema.input, &expected->input, error));
    if (!tokens)
        return check_finite(host, inputs, error);
    array_indices found = {expected ? expected->vocabulary : 0};
    LEVIN_TRY(
        array_check_indices(inputs, INDEX_TOKENS, expected ? expected->vocabulary : MAX_VOCABULARY,
                            expected ? " Train with a larger --model.vocab." : "", &found, error));
    set->schema.vocabulary = found.bound;
    return LEVIN_OK;
}

static levin_status describe_labels(const levin_host *host, const levin_schema *expected,
                                    tensor_dataset *set, levin_error *error)
{
    const array *targets = &set->targets;
    levin_schema *schema = &set->schema;
    const int next_tokens = schema->vocabulary > 0 && targets->width == set->inputs.width;
    schema->classes = expected ? expected->classes : host->option(host, "classes")->integer;
    int64_t limit = schema->classes;
    if (limit == 0 && next_tokens)
        limit = MAX_VOCABULARY;
    else if (limit == 0)
        limit = targets->shape[0] > MAX_INFERRED_CLASSES ? targets->shape[0] : MAX_INFERRED_CLASSES;
    array_indices found = {schema->classes};
    LEVIN_TRY(array_check_indices(targets, INDEX_LABELS, limit < INT32_MAX ? limit : INT32_MAX,
                                  " If there are more classes, train with --data.classes; for "
                                  "regression, save the targets as floats and drop that option.",
                                  &found, error));
    if (found.bound == 0)
        return levin_fail(error, LEVIN_INVALID, "%s: every label in %s is -100, and so ignored.",
                          targets->path, targets->name);
    schema->classes = found.bound;
    set->ignores_labels = found.has_ignored;
    if (next_tokens && !expected)
        schema->vocabulary = schema->classes =
            schema->vocabulary > schema->classes ? schema->vocabulary : schema->classes;
    return LEVIN_OK;
}

/* Whether every row along the last axis is one-hot. */
static int is_one_hot(const array *values)
{
    const int64_t length = values->shape[values->rank - 1];
    if (values->rank < 2 || length < 2)
        return 0;
    const char *at = values->data;
    for (int64_t left = values->shape[0] * values->width; left > 0; left -= length) {
        int64_t ones = 0;
        for (int64_t i = 0; i < length; i++, at += values->type.size) {
            const double value = element_value(values->type, at);
            if (value != 0 && value != 1)
                return 0;
            ones += value == 1;
        }
        if (ones != 1)
            return 0;
    }
    return 1;
}

/* Whether floats, one for each sample, are small whole numbers that look like class labels. */
static int look_like_labels(const array *values)
{
    enum { LOWEST = -1, RANGE = 4096 };
    uint8_t seen[RANGE] = {0};
    int64_t distinct = 0;
    double low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < values->shape[0]; i++) {
        const double value = element_value(values->type, values->data + i * values->type.size);
        if (!(value >= LOWEST && value < LOWEST + RANGE) || value != floor(value))
            return 0;
        distinct += !seen[(int)value - LOWEST];
        seen[(int)value - LOWEST] = 1;
        low = fmin(low, value);
        high = fmax(high, value);
    }
    return integers_look_like_classes(values->shape[0], distinct, low, high);
}

static levin_status describe_targets(const levin_host *host, const levin_schema *expected,
                                     tensor_dataset *set, levin_error *error)
{
    const array *inputs = &set->inputs, *targets = &set->targets;
    LEVIN_TRY(array_check_counts(inputs, targets, error));
    const int real = expected
                         ? expected->target.type == LEVIN_F32
                         : element_is_real(targets->type) && !host->option(host, "classes")->text;
    /* Labels of shape [N,1] become scalars, and regression targets of shape [N] become [1]. */
    const int64_t one = 1;
    const int single = targets->width == 1 && !(set->schema.vocabulary && targets->rank == 2);
    set->schema.target =
        levin_tensor_of(NULL, real ? LEVIN_F32 : LEVIN_I32, single ? real : targets->rank - 1,
                        single ? &one : targets->shape + 1);
    if (expected)
        LEVIN_TRY(check_shape(targets, &set->schema.target, &expected->target, error));
    else if (is_one_hot(targets))
        levin_say(host, LEVIN_WARNING,
                  "%s: %s looks one-hot, but is taken for %" PRId64 " separate %s per sample. To "
                  "choose among %" PRId64 " classes, save their indices instead: %s.argmax(-1).",
                  targets->path, targets->name, targets->width, real ? "values" : "targets",
                  targets->shape[targets->rank - 1], targets->name);
    else if (real && targets->width == 1 && look_like_labels(targets))
        levin_say(host, LEVIN_WARNING,
                  "%s: %s holds whole numbers saved as floats, so they are taken for values to "
                  "regress on. If they are classes, give --data.classes, or save them as integers.",
                  targets->path, targets->name);
    return real ? check_finite(host, targets, error) : describe_labels(host, expected, set, error);
}

levin_status tensor_dataset_open(data_source *source, const levin_data_request *request,
                                 const array *inputs, const array *targets, levin_dataset *dataset,
                                 levin_error *error)
{
    tensor_dataset *set = source_allocate(source, sizeof *set);
    if (!set)
        return out_of_memory(error);
    set->inputs = *inputs;
    LEVIN_TRY(describe_inputs(source->host, request, set, error));
    /* Tokens and labels are range-checked, and so read, whatever their size. */
    const int whole = array_is_read(inputs) || set->schema.vocabulary > 0;
    dataset_hash(dataset, inputs->data, inputs->size, whole);
    if (targets) {
        set->targets = *targets;
        LEVIN_TRY(describe_targets(source->host, request->expected, set, error));
        dataset_hash(dataset, targets->data, targets->size, whole);
    }
    dataset_note_sampling(source->host, request, dataset, inputs->path);
    dataset->count = inputs->shape[0];
    dataset->schema = set->schema;
    dataset->flags =
        LEVIN_DATASET_OPTIONAL_INPUTS | (set->ignores_labels ? LEVIN_DATASET_IGNORES_LABELS : 0);
    dataset->handle = set;
    return LEVIN_OK;
}

static void scale_bytes(const uint8_t *restrict bytes, int64_t count, float *restrict values)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)bytes[i] / 255.0F;
}

static void gather(const array *from, int32_t type, int scaled, const levin_batch *batch, void *to)
{
    const int64_t width = from->width;
    for (int64_t i = 0; i < batch->count; i++) {
        const int64_t first = batch->indices[i] * width;
        if (scaled)
            scale_bytes((const uint8_t *)from->data + first, width, (float *)to + i * width);
        else
            array_copy(from, first, width, type, (char *)to + i * width * levin_type_size(type));
    }
}

levin_status tensor_dataset_fill(void *self, void *handle, const levin_batch *batch,
                                 levin_error *error)
{
    (void)self, (void)error;
    const tensor_dataset *set = handle;
    const int32_t type = set->schema.input.type;
    if (batch->inputs)
        gather(&set->inputs, type, type == LEVIN_F32 && is_byte(set->inputs.type), batch,
               batch->inputs);
    if (batch->targets && set->targets.data)
        gather(&set->targets, set->schema.target.type, 0, batch, batch->targets);
    return LEVIN_OK;
}

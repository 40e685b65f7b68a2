/* A data plugin's samples must be sound, and depend on nothing but their index. */
#include "core/cli/check_plugin/check.h"
#include "core/compiler/model.h"
#include "sdk/support/files.h"

#include <levin/random.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

enum { SAMPLES = 64, THREADS = 4, CONTEXT = 8, UNWRITTEN = 0xff };

typedef struct source {
    instance *data;
    levin_dataset set;
    int64_t indices[SAMPLES];
} source;

typedef struct filler {
    const source *from;
    check_samples samples;
    levin_status status;
    levin_error error;
} filler;

static levin_status open_source(check_env *plugin, source *self, int takes_fields,
                                levin_error *error)
{
    const int has_path = options_get(plugin->context.options, "data")->source == LEVIN_FROM_USER;
    LEVIN_TRY(check_create(plugin, &self->data, error));
    levin_status status = check_open_data(plugin, 0, takes_fields, &self->data, &self->set, error);
    levin_error ignored; /* A stream of tokens needs a length to cut samples to. */
    if (status == LEVIN_INVALID && check_open_data(plugin, CONTEXT, takes_fields, &self->data,
                                                   &self->set, &ignored) == LEVIN_OK)
        status = LEVIN_OK;
    if (status == LEVIN_INVALID && !has_path)
        return levin_fail(error, CHECK_SKIPPED, "it needs a file. Add --data=PATH.");
    LEVIN_TRY(status);
    EXPECT(self->set.count > 0, "it has no training samples.");
    self->indices[1] = self->set.count - 1;
    for (uint64_t i = 2; i < SAMPLES; i++)
        self->indices[i] = (int64_t)(levin_random(0, i) % (uint64_t)self->set.count);
    return LEVIN_OK;
}

/* A plugin may open a file in two forms: with fields, and for the models that take none. */
static levin_status check_each_form(check_env *plugin,
                                    levin_status (*body)(const source *from, levin_error *error),
                                    levin_error *error)
{
    source first = {0}, second = {0};
    LEVIN_TRY(open_source(plugin, &first, 1, error));
    LEVIN_TRY(body(&first, error));
    if (first.set.field_count > 0 && open_source(plugin, &second, 0, error) == LEVIN_OK)
        return body(&second, error);
    return LEVIN_OK;
}

/* Fills the samples of all indices, and leaves room for one more, which `fill` may not touch. */
static levin_status fill_all(check_samples *samples, const source *from, int byte,
                             levin_error *error)
{
    check_samples_allocate(samples, from->data, &from->set, SAMPLES + 1, byte);
    return check_samples_fill(samples, from->indices, 0, SAMPLES, error);
}

/* `limit` is the number of tokens or classes, or 0 for real values. */
static levin_status check_values(const source *from, const check_samples *samples, int slot,
                                 int64_t limit, levin_error *error)
{
    const char *name = slot == SLOT_INPUT ? "input" : "target";
    const bool may_ignore = slot == SLOT_TARGET && from->set.flags & LEVIN_DATASET_IGNORES_LABELS;
    const uint64_t width = samples->sizes[slot] / 4;
    const float *reals = (const float *)samples->tensors[slot];
    const int32_t *integers = (const int32_t *)samples->tensors[slot];
    for (uint64_t i = 0; i < SAMPLES * width; i++)
        EXPECT(
            limit ? (integers[i] >= 0 && integers[i] < limit) ||
                        (may_ignore && integers[i] == IGNORED_LABEL)
                  : isfinite(reals[i]),
            "value %llu of sample %lld's %s is %g: unwritten, or outside what the schema allows.",
            (unsigned long long)(i % width), (long long)from->indices[i / width], name,
            limit ? (double)integers[i] : reals[i]);
    EXPECT(samples->tensors[slot][SAMPLES * samples->sizes[slot]] == UNWRITTEN,
           "it writes more than the schema's %s for each sample.", name);
    return LEVIN_OK;
}

static levin_status check_schema(const source *from, const check_samples *samples,
                                 levin_error *error)
{
    const levin_schema *schema = &from->set.schema;
    EXPECT(schema->input.type == (schema->vocabulary > 0 ? LEVIN_I32 : LEVIN_F32),
           "inputs must be LEVIN_F32, or LEVIN_I32 with a vocabulary.");
    EXPECT(schema->target.type == (schema->classes > 0 ? LEVIN_I32 : LEVIN_F32),
           "training targets must be LEVIN_F32, or LEVIN_I32 with a number of classes.");
    LEVIN_TRY(check_values(from, samples, SLOT_INPUT, schema->vocabulary, error));
    return check_values(from, samples, SLOT_TARGET, schema->classes, error);
}

/* A field may hold any value, so what is unwritten shows only against a fill over other bytes. */
static levin_status check_fields(const source *from, const check_samples *samples,
                                 levin_error *error)
{
    const levin_data *table = from->data->table;
    check_samples over_zeros;
    LEVIN_TRY(fill_all(&over_zeros, from, 0, error));
    for (uint32_t slot = SLOT_FIELDS; slot < samples->slot_count; slot++) {
        const char *name = from->set.fields[slot - SLOT_FIELDS].name;
        const uint64_t size = SAMPLES * samples->sizes[slot];
        EXPECT(!memcmp(samples->tensors[slot], over_zeros.tensors[slot], size),
               "it leaves some of the field %s unwritten. Pad to the batch's `length`.", name);
        EXPECT(samples->tensors[slot][size] == UNWRITTEN,
               "it writes more than the shape of the field %s for each sample.", name);
    }
    for (int i = 0; samples->length > 0 && i < SAMPLES; i++)
        EXPECT(table->length(from->data->self, from->set.handle, from->indices[i]) <=
                   samples->length,
               "sample %lld's `length` is past the longest in the fields' shapes.",
               (long long)from->indices[i]);
    return LEVIN_OK;
}

static levin_status check_columns(const source *from, levin_error *error)
{
    const levin_data *table = from->data->table;
    for (uint32_t column = 0; column < from->set.column_count; column++)
        for (int i = 0; i < SAMPLES; i++)
            EXPECT(table->cell(from->data->self, from->set.handle, from->indices[i], column),
                   "`cell` has no text for sample %lld in the column %s.",
                   (long long)from->indices[i], from->set.columns[column]);
    return LEVIN_OK;
}

static levin_status check_tensors(const source *from, levin_error *error)
{
    check_samples samples;
    LEVIN_TRY(fill_all(&samples, from, UNWRITTEN, error));
    if (from->set.field_count == 0 || from->set.schema.input.type)
        LEVIN_TRY(check_schema(from, &samples, error));
    LEVIN_TRY(check_fields(from, &samples, error));
    LEVIN_TRY(check_columns(from, error));
    /* Any tensor may be unwanted, but a schema's input only if the set allows that. */
    const bool needs_inputs = !(from->set.flags & LEVIN_DATASET_OPTIONAL_INPUTS);
    for (uint32_t slot = needs_inputs ? SLOT_TARGET : SLOT_INPUT; slot < samples.slot_count; slot++)
        samples.tensors[slot] = NULL;
    return check_samples_fill(&samples, from->indices, 0, SAMPLES, error);
}

static levin_status follows_schema(check_env *plugin, levin_error *error)
{
    return check_each_form(plugin, check_tensors, error);
}

static void *fill_backwards(void *opaque)
{
    filler *self = opaque;
    for (int64_t i = SAMPLES - 1; i >= 0 && self->status == LEVIN_OK; i--)
        self->status = check_samples_fill(&self->samples, self->from->indices, i, 1, &self->error);
    return NULL;
}

static levin_status check_any_order(const source *from, levin_error *error)
{
    check_samples whole;
    filler singly[THREADS];
    pthread_t threads[THREADS];
    LEVIN_TRY(fill_all(&whole, from, UNWRITTEN, error));
    int started = 0;
    for (; started < THREADS; started++) {
        singly[started] = (filler){from};
        check_samples_allocate(&singly[started].samples, from->data, &from->set, SAMPLES + 1,
                               UNWRITTEN);
        if (pthread_create(&threads[started], NULL, fill_backwards, &singly[started]) != 0)
            break;
    }
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    EXPECT(started == THREADS, "cannot start a thread.");
    for (int i = 0; i < THREADS; i++) {
        EXPECT(singly[i].status == LEVIN_OK, "%s", singly[i].error.message);
        for (uint32_t slot = 0; slot < whole.slot_count; slot++)
            EXPECT(!whole.tensors[slot] ||
                       !memcmp(singly[i].samples.tensors[slot], whole.tensors[slot],
                               SAMPLES * whole.sizes[slot]),
                   "samples change with their batch, their order or the thread. Draw randomness "
                   "from `random_key` and the index, and change nothing in `fill`.");
    }
    return LEVIN_OK;
}

static levin_status depends_on_index_alone(check_env *plugin, levin_error *error)
{
    return check_each_form(plugin, check_any_order, error);
}

static levin_status refuses_missing_file(check_env *plugin, levin_error *error)
{
    instance *data = NULL;
    levin_dataset set;
    char path[PATH_MAX];
    LEVIN_TRY(check_create(plugin, &data, error));
    if (!((const levin_data *)data->table)->recognise)
        return levin_fail(error, CHECK_SKIPPED, "it has no `recognise`, so it is given no files.");
    LEVIN_TRY(path_join(path, plugin->folder, "missing", error));
    LEVIN_TRY(options_set(plugin->context.options, "data", path, LEVIN_FROM_USER, error));
    levin_error reason = {""};
    const levin_status status = check_open_data(plugin, CONTEXT, 0, &data, &set, &reason);
    EXPECT(status == LEVIN_INVALID && reason.message[0],
           "for a missing file, `open` gives status %d, not LEVIN_INVALID with a message.", status);
    return LEVIN_OK;
}

const check data_checks[] = {
    {"fills batches as its schema says", follows_schema},
    {"gives the same sample in any batch, order and thread", depends_on_index_alone},
    {"refuses a missing file with a message", refuses_missing_file},
    {0},
};

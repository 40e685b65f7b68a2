/* A data plugin's samples must be sound, and depend on nothing but their index. */
#include "core/cli/check_plugin/check.h"
#include "sdk/support/files.h"

#include <levin/random.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

enum { SAMPLES = 64, THREADS = 4, CONTEXT = 8, UNWRITTEN = 0xff };

typedef struct source {
    instance *data;
    levin_dataset set;
    uint64_t sizes[2]; /* Of one sample's input and target. */
    int64_t indices[SAMPLES];
} source;

/* Inputs and targets for all the indices, and for one more that no `fill` may touch. */
typedef struct samples {
    const source *from;
    unsigned char *parts[2];
    levin_status status;
    levin_error error;
} samples;

static levin_status open_source(check_env *plugin, source *self, levin_error *error)
{
    const int has_path = options_get(plugin->context.options, "data")->source == LEVIN_FROM_USER;
    LEVIN_TRY(check_create(plugin, &self->data, error));
    levin_status status = check_open_data(plugin, 0, &self->data, &self->set, error);
    levin_error ignored; /* A stream of tokens needs a length to cut samples to. */
    if (status == LEVIN_INVALID &&
        check_open_data(plugin, CONTEXT, &self->data, &self->set, &ignored) == LEVIN_OK)
        status = LEVIN_OK;
    if (status == LEVIN_INVALID && !has_path)
        return levin_fail(error, CHECK_SKIPPED, "it needs a file. Add --data=PATH.");
    LEVIN_TRY(status);

    const levin_schema *schema = &self->set.schema;
    EXPECT(self->set.count > 0, "it has no training samples.");
    EXPECT(schema->input.type == (schema->vocabulary > 0 ? LEVIN_I32 : LEVIN_F32),
           "inputs must be LEVIN_F32, or LEVIN_I32 with a vocabulary.");
    EXPECT(schema->target.type == (schema->classes > 0 ? LEVIN_I32 : LEVIN_F32),
           "training targets must be LEVIN_F32, or LEVIN_I32 with a number of classes.");
    self->sizes[0] = check_sample_size(&schema->input);
    self->sizes[1] = check_sample_size(&schema->target);
    self->indices[1] = self->set.count - 1;
    for (uint64_t i = 2; i < SAMPLES; i++)
        self->indices[i] = (int64_t)(levin_random(0, i) % (uint64_t)self->set.count);
    return LEVIN_OK;
}

static void allocate_samples(samples *buffers, const source *from)
{
    *buffers = (samples){.from = from};
    for (int part = 0; part < 2; part++) {
        const uint64_t size = (SAMPLES + 1) * from->sizes[part];
        buffers->parts[part] = memset(check_alloc(size), UNWRITTEN, size);
    }
}

static levin_status fill(const samples *buffers, int64_t first, int64_t count, int with_targets,
                         levin_error *error)
{
    const source *from = buffers->from;
    const levin_batch batch = {.struct_size = sizeof batch,
                               .count = count,
                               .indices = from->indices + first,
                               .random_key = 7,
                               .inputs = buffers->parts[0] + first * from->sizes[0],
                               .targets = with_targets ? buffers->parts[1] + first * from->sizes[1]
                                                       : NULL};
    return ((const levin_data *)from->data->table)
        ->fill(from->data->self, from->set.handle, &batch, error);
}

/* `limit` is the number of tokens or classes, or 0 for real values. */
static levin_status check_values(const samples *buffers, int part, int64_t limit,
                                 levin_error *error)
{
    const char *name = part == 0 ? "input" : "target";
    const uint64_t width = buffers->from->sizes[part] / 4;
    const float *reals = (const float *)buffers->parts[part];
    const int32_t *integers = (const int32_t *)buffers->parts[part];
    for (uint64_t i = 0; i < SAMPLES * width; i++)
        EXPECT(
            limit ? integers[i] >= 0 && integers[i] < limit : isfinite(reals[i]),
            "value %llu of sample %lld's %s is %g: unwritten, or outside what the schema allows.",
            (unsigned long long)(i % width), (long long)buffers->from->indices[i / width], name,
            limit ? (double)integers[i] : reals[i]);
    EXPECT(buffers->parts[part][SAMPLES * buffers->from->sizes[part]] == UNWRITTEN,
           "it writes more than the schema's %s for each sample.", name);
    return LEVIN_OK;
}

static levin_status follows_schema(check_env *plugin, levin_error *error)
{
    source from = {0};
    samples buffers;
    LEVIN_TRY(open_source(plugin, &from, error));
    allocate_samples(&buffers, &from);
    LEVIN_TRY(fill(&buffers, 0, SAMPLES, 1, error));
    LEVIN_TRY(check_values(&buffers, 0, from.set.schema.vocabulary, error));
    LEVIN_TRY(check_values(&buffers, 1, from.set.schema.classes, error));
    return fill(&buffers, 0, SAMPLES, 0, error);
}

static void *fill_backwards(void *opaque)
{
    samples *buffers = opaque;
    for (int64_t i = SAMPLES - 1; i >= 0 && buffers->status == LEVIN_OK; i--)
        buffers->status = fill(buffers, i, 1, 1, &buffers->error);
    return NULL;
}

static levin_status depends_on_index_alone(check_env *plugin, levin_error *error)
{
    source from = {0};
    samples whole, singly[THREADS];
    pthread_t threads[THREADS];
    LEVIN_TRY(open_source(plugin, &from, error));
    allocate_samples(&whole, &from);
    LEVIN_TRY(fill(&whole, 0, SAMPLES, 1, error));
    int started = 0;
    for (; started < THREADS; started++) {
        allocate_samples(&singly[started], &from);
        if (pthread_create(&threads[started], NULL, fill_backwards, &singly[started]) != 0)
            break;
    }
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    EXPECT(started == THREADS, "cannot start a thread.");
    for (int i = 0; i < THREADS; i++) {
        EXPECT(singly[i].status == LEVIN_OK, "%s", singly[i].error.message);
        for (int part = 0; part < 2; part++)
            EXPECT(!memcmp(singly[i].parts[part], whole.parts[part], SAMPLES * from.sizes[part]),
                   "samples change with their batch, their order or the thread. Draw randomness "
                   "from `random_key` and the index, and change nothing in `fill`.");
    }
    return LEVIN_OK;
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
    const levin_status status = check_open_data(plugin, CONTEXT, &data, &set, &reason);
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

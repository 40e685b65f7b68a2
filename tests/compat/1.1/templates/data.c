/* Synthetic data: points in a square, classified by whether they lie in a circle.
 *
 *     levin fit --data=@NAME@ --data.samples=8192
 *
 * To read files, use `request->path` and add `recognise`. For samples with more than an input and
 * a target, or of varying length, give `dataset->fields`, and define LEVIN_TARGET_ABI_MINOR as 1
 * before the includes. See <levin/data.h>. */
#include <levin/data.h>
#include <levin/random.h>
#include <stdlib.h>

static const levin_option options[] = {
    {"samples", LEVIN_OPTION_INTEGER, "4096", "Training samples", "[1,1000000000]"},
};

typedef struct source {
    int64_t samples;
    uint64_t keys[LEVIN_PART_PREDICT + 1]; /* Each part's handle points to one. */
} source;

static levin_status open_part(void *opaque, const levin_data_request *request,
                              levin_dataset *dataset, levin_error *error)
{
    source *self = opaque;
    const levin_schema *expected = request->expected;
    if (expected && expected->classes < 2)
        return levin_fail(error, LEVIN_INVALID, "@NAME@ has two classes, and the model has not.");
    const int64_t coordinates = 2;
    dataset->schema.input = levin_tensor_of(NULL, LEVIN_F32, 1, &coordinates);
    dataset->schema.target = levin_tensor_of(NULL, LEVIN_I32, 0, NULL);
    dataset->schema.classes = 2;
    dataset->count = request->part == LEVIN_PART_TRAIN ? self->samples : 512;
    dataset->fingerprint = self->keys[request->part] = (uint64_t)request->part + 1;
    dataset->handle = &self->keys[request->part];
    return LEVIN_OK;
}

/* A sample depends on its index alone, never on the rank or thread that asks for it. */
static levin_status fill(void *self, void *handle, const levin_batch *batch, levin_error *error)
{
    const uint64_t key = *(const uint64_t *)handle;
    float *points = batch->inputs;
    int32_t *labels = batch->targets;
    (void)self, (void)error;
    for (int64_t i = 0; i < batch->count; i++) {
        const uint64_t index = (uint64_t)batch->indices[i];
        const float x = points[2 * i] = 2 * levin_random_uniform(key, 2 * index) - 1;
        const float y = points[2 * i + 1] = 2 * levin_random_uniform(key, 2 * index + 1) - 1;
        if (labels)
            labels[i] = x * x + y * y < 0.64F;
    }
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    source *self = *created = calloc(1, sizeof *self);
    if (!self)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    self->samples = host->option(host, "samples")->integer;
    return LEVIN_OK;
}

static const levin_data table = {.struct_size = sizeof table, .open = open_part, .fill = fill};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table,
                                    .create = create,
                                    .destroy = free};

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "@NAME@", "", "0.1", -1, "Points in and around a circle");

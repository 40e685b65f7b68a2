/* Prints a data plugin's processor seconds to open a training set, and to fill its first samples:
 *
 *     fill PLUGIN.so PATH SAMPLES [--OPTION=VALUE]... */
#include "sdk/support/buffer.h"
#include "sdk/support/integers.h"
#include "tests/data/harness.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

enum { BATCH = 64 };

static double processor_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static levin_status measure(const data_harness *harness, const char *path, int64_t samples,
                            levin_error *error)
{
    const levin_data_request request = {sizeof request, LEVIN_PART_TRAIN, path};
    levin_dataset set = {sizeof set};
    const double begun = processor_seconds();
    LEVIN_TRY(harness->data->open(harness->self, &request, &set, error));
    const double opened = processor_seconds();
    int64_t indices[BATCH];
    int32_t targets[BATCH];
    levin_batch batch = {sizeof batch, .indices = indices, .targets = targets};
    batch.inputs = malloc(BATCH * (size_t)levin_tensor_count(&set.schema.input) * sizeof(float));
    levin_status status = batch.inputs ? LEVIN_OK : out_of_memory(error);
    for (int64_t first = 0; first < samples && status == LEVIN_OK; first += BATCH) {
        batch.count = min_i64(BATCH, samples - first);
        batch.random_key++;
        for (int64_t i = 0; i < batch.count; i++)
            indices[i] = (first + i) % set.count;
        status = harness->data->fill(harness->self, set.handle, &batch, error);
    }
    free(batch.inputs);
    printf("%f %f\n", opened - begun, processor_seconds() - opened);
    return status;
}

int main(int count, char **words)
{
    void *library = count > 3 ? dlopen(words[1], RTLD_NOW) : NULL;
    const levin_plugin *(*entry)(void) = library ? dlsym(library, "levin_plugin_entry_v1") : NULL;
    if (!entry) {
        (void)fprintf(stderr, "usage: fill PLUGIN.so PATH SAMPLES [--OPTION=VALUE]...\n");
        return 2;
    }
    data_harness harness = {.plugin = entry()};
    levin_error error;
    levin_status status = harness_create(&harness, count - 4, words + 4, &error);
    if (status == LEVIN_OK)
        status = measure(&harness, words[2], strtoll(words[3], NULL, 10), &error);
    if (status != LEVIN_OK)
        (void)fprintf(stderr, "%s\n", error.message);
    harness_destroy(&harness);
    return status != LEVIN_OK;
}

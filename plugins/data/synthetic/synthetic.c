/* Learnable samples that are a pure function of the seed and their index.
 *
 * A float sample is its class's pattern plus two noise vectors. All three are slices of small
 * tables, so a batch costs little more than a copy. A token sample is a Markov chain: each token
 * has a fixed successor, replaced now and then by a random token. */
#include "plugins/common/plugin.h"
#include "plugins/data/common/array.h"
#include "sdk/support/buffer.h"

#include <config.h>
#include <inttypes.h>
#include <levin/random.h>
#include <math.h>

enum { VOCABULARY = 256, JUMP_ONE_IN = 8, NOISE_WINDOWS = 1 << 14, PATTERN_STRIDE = 17 };

/* Random stream indices, distinct from the trainer's. */
enum { KEY_DATA = 0x64617461, KEY_PATTERNS = LEVIN_PART_PREDICT, KEY_NOISE, KEY_SUCCESSORS };

typedef struct synthetic_dataset {
    uint64_t key;
    int64_t width, classes;
    const float *patterns, *noise; /* NULL for tokens. */
    uint8_t successors[VOCABULARY];
} synthetic_dataset;

static const float *make_table(data_source *self, uint64_t key, int64_t count, float bound)
{
    float *table = source_allocate(self, (size_t)count * sizeof *table);
    for (int64_t i = 0; table && i < count; i++)
        table[i] = bound * (2 * levin_random_uniform(key, (uint64_t)i) - 1);
    return table;
}

static levin_status describe_floats(const levin_host *host, levin_schema *schema,
                                    levin_error *error)
{
    const levin_value *lengths = host->option(host, "shape");
    if (lengths->count == 0 || lengths->count >= LEVIN_MAX_RANK)
        return levin_fail(error, LEVIN_INVALID, "--data.shape takes 1 to %d lengths, not %u.",
                          LEVIN_MAX_RANK - 1, lengths->count);
    array sample = {
        "--data.shape", "the data", {ELEMENT_REAL, 4}, (int32_t)lengths->count + 1, {1}};
    for (uint32_t axis = 0; axis < lengths->count; axis++)
        sample.shape[axis + 1] = lengths->items[axis].integer;
    LEVIN_TRY(array_validate_shape(&sample, error));
    schema->input = levin_tensor_of(NULL, LEVIN_F32, sample.rank - 1, sample.shape + 1);
    schema->target = levin_tensor_of(NULL, LEVIN_I32, 0, NULL);
    schema->classes = host->option(host, "classes")->integer;
    return LEVIN_OK;
}

static levin_status make_patterns(data_source *self, uint64_t key, synthetic_dataset *set,
                                  levin_error *error)
{
    /* Smaller samples get a stronger signal, so that the classes stay separable. */
    const float strength = fmaxf(0.2F, 5 / sqrtf((float)set->width));
    set->patterns = make_table(self, levin_random(key, KEY_PATTERNS),
                               set->width + set->classes * PATTERN_STRIDE, strength);
    set->noise = make_table(self, levin_random(key, KEY_NOISE), set->width + NOISE_WINDOWS, 0.5F);
    return set->patterns && set->noise ? LEVIN_OK : out_of_memory(error);
}

static void make_successors(uint64_t key, synthetic_dataset *set)
{
    key = levin_random(key, KEY_SUCCESSORS);
    for (uint64_t i = 0; i < VOCABULARY; i++) {
        const uint64_t other = levin_random(key, i) % (i + 1);
        set->successors[i] = set->successors[other];
        set->successors[other] = (uint8_t)i;
    }
}

static levin_status check_expected(const levin_data_request *request, levin_schema *schema,
                                   levin_error *error)
{
    const levin_schema *expected = request->expected;
    if (!schema->vocabulary || !expected->vocabulary) {
        LEVIN_TRY(shape_check("the synthetic inputs", &schema->input, &expected->input, error));
        LEVIN_TRY(shape_check("the synthetic targets", &schema->target, &expected->target, error));
        schema->input = expected->input;
    }
    if (schema->classes > expected->classes)
        return levin_fail(error, LEVIN_INVALID,
                          "the synthetic data has %" PRId64 " classes, but the model was built "
                          "for %" PRId64 ".",
                          schema->classes, expected->classes);
    return LEVIN_OK;
}

static levin_status synthetic_open(void *self, const levin_data_request *request,
                                   levin_dataset *dataset, levin_error *error)
{
    const levin_host *host = ((data_source *)self)->host;
    const int64_t counts[] = {host->option(host, "samples")->integer,
                              host->option(host, "val-samples")->integer,
                              host->option(host, "test-samples")->integer};
    const int part = request_split(request, (int[]){counts[0] > 0, counts[1] > 0, counts[2] > 0});
    dataset->count = part < 0 ? 0 : counts[part];
    if (part < 0)
        return LEVIN_OK;

    levin_schema *schema = &dataset->schema;
    if (request->context > 0) {
        const levin_tensor tokens = levin_tensor_of(NULL, LEVIN_I32, 1, &request->context);
        *schema = (levin_schema){tokens, tokens, VOCABULARY, VOCABULARY};
    } else {
        *schema = (levin_schema){0};
        LEVIN_TRY(describe_floats(host, schema, error));
    }
    if (request->expected)
        LEVIN_TRY(check_expected(request, schema, error));

    synthetic_dataset *set = dataset->handle = source_allocate(self, sizeof *set);
    if (!set)
        return out_of_memory(error);
    const uint64_t key = levin_random((uint64_t)host->run_option(host, "seed")->integer, KEY_DATA);
    set->key = levin_random(key, (uint64_t)part);
    set->width = levin_tensor_count(&schema->input);
    set->classes = schema->classes;
    dataset->fingerprint =
        levin_random(levin_random(set->key, (uint64_t)set->width), (uint64_t)set->classes);
    dataset->checksum = dataset->fingerprint | 1;
    if (request->context == 0)
        return make_patterns(self, key, set, error);
    make_successors(key, set);
    return LEVIN_OK;
}

static int32_t fill_floats(const synthetic_dataset *set, uint64_t key, float *restrict values)
{
    const int64_t label = (int64_t)(levin_random(key, 0) % (uint64_t)set->classes);
    const float *pattern = set->patterns + label * PATTERN_STRIDE;
    const float *first = set->noise + levin_random(key, 1) % NOISE_WINDOWS;
    const float *second = set->noise + levin_random(key, 2) % NOISE_WINDOWS;
    for (int64_t i = 0, width = set->width; i < width; i++)
        values[i] = pattern[i] + first[i] + second[i];
    return (int32_t)label;
}

static void fill_tokens(const synthetic_dataset *set, uint64_t key, int32_t *inputs,
                        int32_t *targets)
{
    uint8_t token = (uint8_t)levin_random(key, 0);
    for (int64_t i = 0; i < set->width; i++) {
        const uint64_t bits = levin_random(key, (uint64_t)i + 1);
        inputs[i] = token;
        token = bits % JUMP_ONE_IN == 0 ? (uint8_t)(bits >> 32) : set->successors[token];
        if (targets)
            targets[i] = token;
    }
}

static levin_status synthetic_fill(void *self, void *handle, const levin_batch *batch,
                                   levin_error *error)
{
    (void)self, (void)error;
    const synthetic_dataset *set = handle;
    int32_t *targets = batch->targets;
    for (int64_t i = 0; i < batch->count; i++) {
        const uint64_t key = levin_random(set->key, (uint64_t)batch->indices[i]);
        const int64_t start = i * set->width;
        if (!set->patterns) {
            fill_tokens(set, key, (int32_t *)batch->inputs + start,
                        targets ? targets + start : NULL);
            continue;
        }
        const int32_t label = fill_floats(set, key, (float *)batch->inputs + start);
        if (targets)
            targets[i] = label;
    }
    return LEVIN_OK;
}

static const levin_option options[] = {
    {"samples", LEVIN_OPTION_INTEGER, "8192", "Training samples", "[1,1000000000000000]"},
    {"val-samples", LEVIN_OPTION_INTEGER, "1024", "Validation samples", "[0,1000000000000000]"},
    {"test-samples", LEVIN_OPTION_INTEGER, "1024", "Test samples", "[0,1000000000000000]"},
    {"shape", LEVIN_OPTION_INTEGER | LEVIN_OPTION_LIST, "1,28,28",
     "A sample's shape, unless the model takes tokens", "[1,)"},
    {"classes", LEVIN_OPTION_INTEGER, "10", "Classes, unless the model takes tokens",
     "[1,1048576]"},
};

static const levin_data table = {sizeof table, .open = synthetic_open, .fill = synthetic_fill};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = source_create, .destroy = source_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "synthetic", "", PACKAGE_VERSION, -1,
             "Learnable samples made from the seed; needs no files");

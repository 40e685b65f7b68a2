#include "plugins/data/common/token_stream.h"

#include "sdk/support/buffer.h"
#include "sdk/support/elements.h"
#include "sdk/support/integers.h"
#include "sdk/support/plural.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct window_dataset {
    token_stream stream;
    int64_t context, vocabulary;
    int64_t count; /* Tokens. */
    uint64_t size; /* Their bytes. */
    token_shard shards[];
} window_dataset;

/* Copies tokens out, and returns the largest. Inlined once for each size, so that it vectorises. */
__attribute__((always_inline)) static inline uint32_t widen(const uint8_t *restrict bytes, int size,
                                                            int64_t count, int32_t *restrict tokens)
{
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = element_bits(bytes + i * size, size, 0);
        const uint32_t token = bits > UINT32_MAX ? UINT32_MAX : (uint32_t)bits;
        tokens[i] = (int32_t)token;
        largest = token > largest ? token : largest;
    }
    return largest;
}

/* Copies tokens, checks that they are in the vocabulary, and raises `*bound` above the largest. */
static levin_status read_shard(const window_dataset *set, const token_shard *shard, int64_t first,
                               int64_t count, int32_t *tokens, int64_t *bound, levin_error *error)
{
    const int size = shard->token_size;
    const uint8_t *bytes = shard->data + first * size;
    const int64_t largest = size == 1   ? widen(bytes, 1, count, tokens)
                            : size == 2 ? widen(bytes, 2, count, tokens)
                            : size == 4 ? widen(bytes, 4, count, tokens)
                                        : widen(bytes, 8, count, tokens);
    *bound = largest >= *bound ? largest + 1 : *bound;
    for (int64_t i = 0; largest >= set->vocabulary && i < count; i++)
        if ((uint32_t)tokens[i] >= set->vocabulary)
            return levin_fail(error, LEVIN_INVALID,
                              "%s: the token at position %" PRId64 " is %" PRId64 ", which is out "
                              "of range for a vocabulary of %" PRId64 ". Check the tokenizer, or "
                              "train with a larger --model.vocab.",
                              shard->path, first + i,
                              size < 8 ? tokens[i]
                                       : (int64_t)element_bits(bytes + i * size, size, 0),
                              set->vocabulary);
    return LEVIN_OK;
}

/* The same for a range of the stream, which may span shards. */
static levin_status read_tokens(const window_dataset *set, int64_t first, int64_t count,
                                int32_t *tokens, int64_t *bound, levin_error *error)
{
    size_t low = 0;
    for (size_t high = set->stream.shard_count; high - low > 1;) {
        const size_t middle = (low + high) / 2;
        *(set->shards[middle].first <= first ? &low : &high) = middle;
    }
    for (const token_shard *shard = &set->shards[low]; count > 0; shard++) {
        const int64_t taken = min_i64(count, shard->first + shard->count - first);
        LEVIN_TRY(read_shard(set, shard, first - shard->first, taken, tokens, bound, error));
        first += taken, tokens += taken, count -= taken;
    }
    return LEVIN_OK;
}

/* Range-checks a whole stream, or evenly spaced chunks of it. */
static levin_status scan(const window_dataset *set, int full_scan, int64_t *bound,
                         levin_error *error)
{
    enum { CHUNK = 4096, SAMPLED_CHUNKS = 64 };
    const int64_t count = set->count, stride = full_scan ? CHUNK : count / SAMPLED_CHUNKS;
    int32_t tokens[CHUNK];
    for (int64_t first = 0; first < count; first += stride)
        LEVIN_TRY(read_tokens(set, first, count - first < CHUNK ? count - first : CHUNK, tokens,
                              bound, error));
    return LEVIN_OK;
}

int64_t token_stream_model_vocabulary(const levin_host *host, const levin_schema *expected)
{
    const char *option = host->run_option(host, "model.vocab")->text;
    return expected ? expected->vocabulary : option ? strtoll(option, NULL, 10) : 0;
}

static levin_status choose_vocabulary(const levin_host *host, const levin_schema *expected,
                                      window_dataset *set, levin_error *error)
{
    const token_stream *stream = &set->stream;
    const int64_t given = token_stream_model_vocabulary(host, expected);
    set->vocabulary = given > 0 ? given : stream->vocabulary;
    if (!stream->infer_vocabulary && set->vocabulary >= stream->vocabulary)
        return LEVIN_OK;
    const int full_scan = set->size <= SOURCE_MAX_SCAN;
    int64_t bound = 0;
    LEVIN_TRY(scan(set, full_scan, &bound, error));
    if (given <= 0 && full_scan)
        set->vocabulary = bound;
    else if (given <= 0 && set->vocabulary == STREAM_ANY_VOCABULARY)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is too long to search for its largest token. Give --model.vocab.",
                          stream->path);
    else if (given <= 0)
        levin_say(host, LEVIN_NOTE,
                  "%s is too long to search for its largest token, so the vocabulary is %" PRId64
                  ". Set another with --model.vocab.",
                  stream->path, set->vocabulary);
    return LEVIN_OK;
}

static levin_status copy_shards(window_dataset *set, data_source *source, levin_error *error)
{
    for (size_t i = 0; i < set->stream.shard_count; i++) {
        token_shard *shard = &set->shards[i];
        *shard = set->stream.shards[i];
        const size_t path_size = strlen(shard->path) + 1;
        char *path = source_allocate(source, path_size);
        if (!path)
            return out_of_memory(error);
        shard->path = memcpy(path, shard->path, path_size);
        shard->first = set->count;
        set->count += shard->count;
        set->size += (uint64_t)(shard->count * shard->token_size);
    }
    set->stream.shards = set->shards;
    return LEVIN_OK;
}

levin_status token_stream_open(data_source *source, const levin_data_request *request,
                               const token_stream *stream, levin_dataset *dataset,
                               levin_error *error)
{
    const int64_t context = request->context;
    if (context <= 0 || (request->expected && request->expected->vocabulary == 0))
        return levin_fail(error, LEVIN_INVALID,
                          "%s is read as a stream of tokens, which this model does not take. Use "
                          "--model=gpt or, if the file is a table, --data=csv --data.path=FILE.",
                          stream->path);
    window_dataset *set =
        source_allocate(source, sizeof *set + stream->shard_count * sizeof *set->shards);
    if (!set)
        return out_of_memory(error);
    set->stream = *stream;
    set->context = context;
    LEVIN_TRY(copy_shards(set, source, error));
    if (set->count <= context)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has %" PRId64 " token%s, but one sample needs %" PRId64 ". Use a "
                          "longer file, or a smaller --model.context.",
                          stream->path, set->count, plural(set->count), context + 1);
    LEVIN_TRY(choose_vocabulary(source->host, request->expected, set, error));

    const levin_tensor tokens = levin_tensor_of(NULL, LEVIN_I32, 1, &context);
    dataset->count = (set->count - 1) / context;
    dataset->schema = (levin_schema){tokens, tokens, set->vocabulary, set->vocabulary};
    for (const token_shard *each = set->shards; each < set->shards + stream->shard_count; each++)
        dataset_hash(dataset, each->data, (uint64_t)(each->count * each->token_size),
                     stream->is_decoded || set->size <= SOURCE_MAX_SCAN);
    dataset_note_sampling(source->host, request, dataset, stream->path);
    dataset->handle = set;
    return LEVIN_OK;
}

levin_status token_stream_fill(void *self, void *handle, const levin_batch *batch,
                               levin_error *error)
{
    (void)self;
    const window_dataset *set = handle;
    const int64_t context = set->context;
    int32_t *inputs = batch->inputs, *targets = batch->targets;
    int64_t bound = 0;
    for (int64_t i = 0; i < batch->count; i++) {
        const int64_t first = batch->indices[i] * context;
        LEVIN_TRY(read_tokens(set, first, context, inputs + i * context, &bound, error));
        if (targets)
            LEVIN_TRY(read_tokens(set, first + 1, context, targets + i * context, &bound, error));
    }
    return LEVIN_OK;
}

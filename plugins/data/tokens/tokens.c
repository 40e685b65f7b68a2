/* A file of little-endian token ids: bare, as nanoGPT and NumPy's tofile write it, or behind
 * llm.c's header. */
#include "plugins/common/plugin.h"
#include "plugins/data/common/token_stream.h"
#include "sdk/support/elements.h"
#include "sdk/support/formats.h"
#include "sdk/support/integers.h"
#include "sdk/support/plural.h"

#include <inttypes.h>
#include <string.h>

/* The header is 256 int32 values, of which the first are a magic number, a version and a count. */
enum { HEADER_SIZE = 1024 };

static const struct {
    uint64_t magic, version;
    int token_size;
    int64_t vocabulary;
} headers[] = {
    {20240520, 1, 2, 50257},  /* For GPT-2. */
    {20240801, 7, 4, 128256}, /* For Llama 3. */
};

/* The values of --data.dtype. */
static const struct {
    const char *name;
    int token_size;
    int64_t vocabulary;
} dtypes[] = {{"uint16", 2, UINT16_MAX + 1},       {"int16", 2, INT16_MAX + 1},
              {"uint8", 1, UINT8_MAX + 1},         {"uint32", 4, STREAM_ANY_VOCABULARY},
              {"int32", 4, STREAM_ANY_VOCABULARY}, {"uint64", 8, STREAM_ANY_VOCABULARY},
              {"int64", 8, STREAM_ANY_VOCABULARY}};

static levin_status read_header(size_t kind, uint64_t size, token_stream *stream,
                                levin_error *error)
{
    if (size < HEADER_SIZE)
        return levin_fail(error, LEVIN_INVALID, "%s is truncated: it ends within its header.",
                          stream->path);
    const uint64_t version = element_bits(stream->data + 4, 4, 0);
    if (version != headers[kind].version)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has llm.c's header in version %" PRIu64 ", but Levin reads version "
                          "%" PRIu64 ".",
                          stream->path, version, headers[kind].version);
    const uint64_t count = element_bits(stream->data + 8, 4, 0);
    const uint64_t needed = HEADER_SIZE + count * (uint64_t)headers[kind].token_size;
    if (size != needed)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is %s: its header promises %" PRIu64 " tokens, which makes %" PRIu64
                          " bytes, but it has %" PRIu64 ".",
                          stream->path, size < needed ? "truncated" : "damaged", count, needed,
                          size);
    stream->data += HEADER_SIZE;
    stream->count = (int64_t)count;
    stream->token_size = headers[kind].token_size;
    if (stream->token_size > 2 || size > SOURCE_MAX_SCAN)
        stream->vocabulary = headers[kind].vocabulary;
    return LEVIN_OK;
}

/* Refuses to take wider numbers for uint16. They show in their high halves: every other uint16 at
 * the start of the file is zero or, with a large vocabulary, tiny beside the rest. */
static levin_status check_not_wider(const token_stream *stream, levin_error *error)
{
    enum { FEWEST = 16, MOST = 1 << 15, HIGH_HALF = 16 };
    int64_t largest[4] = {0}; /* By position modulo 4. */
    for (int64_t i = 0; i < min_i64(stream->count, MOST); i++)
        largest[i % 4] = max_i64(largest[i % 4], (int64_t)element_bits(stream->data + 2 * i, 2, 0));
    const int64_t even = max_i64(largest[0], largest[2]), odd = max_i64(largest[1], largest[3]);
    const int64_t low = min_i64(even, odd), high = max_i64(even, odd);
    if (stream->count < FEWEST || low >= HIGH_HALF || high < (low == 0 ? 1 : HIGH_HALF * HIGH_HALF))
        return LEVIN_OK;
    return levin_fail(
        error, LEVIN_INVALID,
        "%s seems to hold %s, not uint16 tokens. Give its type with --data.dtype, "
        "which takes little-endian integers: uint16, uint32, int32, int64 and others.",
        stream->path,
        odd > even        ? "floats or big-endian integers"
        : largest[2] == 0 ? "int64"
                          : "uint32 or int32");
}

static levin_status describe(const char *dtype, uint64_t size, token_stream *stream,
                             levin_error *error)
{
    for (size_t kind = 0; size >= 4 && kind < LEVIN_COUNT(headers); kind++)
        if (element_bits(stream->data, 4, 0) == headers[kind].magic)
            return read_header(kind, size, stream, error);
    size_t kind = LEVIN_COUNT(dtypes) - 1;
    while (kind > 0 && strcmp(dtype, dtypes[kind].name) != 0)
        kind--;
    stream->token_size = dtypes[kind].token_size;
    stream->vocabulary = dtypes[kind].vocabulary;
    stream->count = (int64_t)size / stream->token_size;
    if ((int64_t)size % stream->token_size != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is truncated, or does not hold %s tokens: its size, %" PRIu64
                          " byte%s, is %s. Check --data.dtype.",
                          stream->path, dtypes[kind].name, size, plural((int64_t)size),
                          size % 2 ? "odd" : "no multiple of theirs");
    return strcmp(dtype, "auto") == 0 ? check_not_wider(stream, error) : LEVIN_OK;
}

static levin_status tokens_open(void *self, const levin_data_request *request,
                                levin_dataset *dataset, levin_error *error)
{
    dataset->count = 0;
    if (!request_wants_main_split(request))
        return LEVIN_OK;
    token_stream stream = {.vocabulary = UINT16_MAX + 1, .infer_vocabulary = 1};
    levin_bytes file = {0};
    LEVIN_TRY(source_path(self, request, &stream.path, error));
    LEVIN_TRY(source_map(self, stream.path, &file, error));
    LEVIN_TRY(format_refuse_foreign(stream.path, error));
    const levin_host *host = ((data_source *)self)->host;
    stream.data = file.data;
    LEVIN_TRY(describe(host->option(host, "dtype")->text, file.size, &stream, error));
    return token_stream_open(self, request, &stream, dataset, error);
}

static int32_t tokens_recognise(void *self, const char *path)
{
    (void)self;
    return path_has_suffix(path, ".bin");
}

static const levin_option options[] = {
    SOURCE_PATH_OPTION,
    {"dtype", LEVIN_OPTION_TEXT, "auto",
     "The type of a bare file's tokens; auto is uint16, unless they look wider",
     "auto|uint8|uint16|int16|uint32|int32|uint64|int64"},
};
static const levin_data table = {sizeof table, tokens_recognise, tokens_open, token_stream_fill};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = source_create, .destroy = source_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "tokens", "", "1.0", 30,
             "A .bin file of token ids, bare or with llm.c's header");

/* A file of uint16 tokens: bare, as nanoGPT writes it, or behind llm.c's header. */
#include "plugins/common/plugin.h"
#include "plugins/data/common/token_stream.h"
#include "sdk/support/elements.h"

#include <inttypes.h>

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

static levin_status describe(uint64_t size, token_stream *stream, levin_error *error)
{
    for (size_t kind = 0; size >= 4 && kind < LEVIN_COUNT(headers); kind++)
        if (element_bits(stream->data, 4, 0) == headers[kind].magic)
            return read_header(kind, size, stream, error);
    if (size % 2 != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is truncated, or does not hold uint16 tokens: its size, %" PRIu64
                          " bytes, is odd.",
                          stream->path, size);
    stream->count = (int64_t)(size / 2);
    return LEVIN_OK;
}

static levin_status tokens_open(void *self, const levin_data_request *request,
                                levin_dataset *dataset, levin_error *error)
{
    dataset->count = 0;
    if (!request_wants_main_split(request))
        return LEVIN_OK;
    token_stream stream = {.token_size = 2, .vocabulary = UINT16_MAX + 1, .infer_vocabulary = 1};
    levin_bytes file = {0};
    LEVIN_TRY(source_path(self, request, &stream.path, error));
    LEVIN_TRY(source_map(self, stream.path, &file, error));
    stream.data = file.data;
    LEVIN_TRY(describe(file.size, &stream, error));
    return token_stream_open(self, request, &stream, dataset, error);
}

static int32_t tokens_recognise(void *self, const char *path)
{
    (void)self;
    return path_has_suffix(path, ".bin");
}

static const levin_option options[] = {SOURCE_PATH_OPTION};
static const levin_data table = {sizeof table, tokens_recognise, tokens_open, token_stream_fill};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = source_create, .destroy = source_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "tokens", "", "1.0", 30,
             "A .bin file of uint16 tokens, bare or with llm.c's header");

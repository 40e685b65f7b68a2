/* A file of little-endian token ids: bare, as nanoGPT and NumPy's tofile write it, behind
 * llm.c's header, or as an .npy array. A folder of such files is one stream. */
#include "plugins/common/plugin.h"
#include "plugins/data/common/npy.h"
#include "plugins/data/common/token_stream.h"
#include "plugins/data/tokens/shards.h"
#include "sdk/support/elements.h"
#include "sdk/support/formats.h"
#include "sdk/support/integers.h"
#include "sdk/support/plural.h"

#include <config.h>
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

static levin_status read_header(size_t kind, uint64_t size, token_shard *shard, int64_t *vocabulary,
                                levin_error *error)
{
    if (size < HEADER_SIZE)
        return levin_fail(error, LEVIN_INVALID, "%s is truncated: it ends within its header.",
                          shard->path);
    const uint64_t version = element_bits(shard->data + 4, 4, 0);
    if (version != headers[kind].version)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has llm.c's header in version %" PRIu64 ", but Levin reads version "
                          "%" PRIu64 ".",
                          shard->path, version, headers[kind].version);
    const uint64_t count = element_bits(shard->data + 8, 4, 0);
    const uint64_t needed = HEADER_SIZE + count * (uint64_t)headers[kind].token_size;
    if (size != needed)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is %s: its header promises %" PRIu64 " tokens, which makes %" PRIu64
                          " bytes, but it has %" PRIu64 ".",
                          shard->path, size < needed ? "truncated" : "damaged", count, needed,
                          size);
    shard->data += HEADER_SIZE;
    shard->count = (int64_t)count;
    shard->token_size = headers[kind].token_size;
    if (shard->token_size > 2 || size > SOURCE_MAX_SCAN)
        *vocabulary = headers[kind].vocabulary;
    return LEVIN_OK;
}

/* Refuses to take wider numbers for uint16. They show in their high halves: every other uint16 at
 * the start of the file is zero or, with a large vocabulary, tiny beside the rest. */
static levin_status check_not_wider(const token_shard *shard, levin_error *error)
{
    enum { FEWEST = 16, MOST = 1 << 15, HIGH_HALF = 16 };
    int64_t largest[4] = {0}; /* By position modulo 4. */
    for (int64_t i = 0; i < min_i64(shard->count, MOST); i++)
        largest[i % 4] = max_i64(largest[i % 4], (int64_t)element_bits(shard->data + 2 * i, 2, 0));
    const int64_t even = max_i64(largest[0], largest[2]), odd = max_i64(largest[1], largest[3]);
    const int64_t low = min_i64(even, odd), high = max_i64(even, odd);
    if (shard->count < FEWEST || low >= HIGH_HALF || high < (low == 0 ? 1 : HIGH_HALF * HIGH_HALF))
        return LEVIN_OK;
    return levin_fail(
        error, LEVIN_INVALID,
        "%s seems to hold %s, not uint16 tokens. Give its type with --data.dtype, "
        "which takes little-endian integers: uint16, uint32, int32, int64 and others.",
        shard->path,
        odd > even        ? "floats or big-endian integers"
        : largest[2] == 0 ? "int64"
                          : "uint32 or int32");
}

static levin_status describe(const char *dtype, uint64_t size, token_shard *shard,
                             int64_t *vocabulary, levin_error *error)
{
    for (size_t kind = 0; size >= 4 && kind < LEVIN_COUNT(headers); kind++)
        if (element_bits(shard->data, 4, 0) == headers[kind].magic)
            return read_header(kind, size, shard, vocabulary, error);
    size_t kind = LEVIN_COUNT(dtypes) - 1;
    while (kind > 0 && strcmp(dtype, dtypes[kind].name) != 0)
        kind--;
    shard->token_size = dtypes[kind].token_size;
    *vocabulary = dtypes[kind].vocabulary;
    shard->count = (int64_t)size / shard->token_size;
    if ((int64_t)size % shard->token_size != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is truncated, or does not hold %s tokens: its size, %" PRIu64
                          " byte%s, is %s. Check --data.dtype.",
                          shard->path, dtypes[kind].name, size, plural((int64_t)size),
                          size % 2 ? "odd" : "no multiple of theirs");
    return strcmp(dtype, "auto") == 0 ? check_not_wider(shard, error) : LEVIN_OK;
}

/* Consumes a mapped file from its start. */
static levin_status read_mapped(void *context, void *data, size_t size, size_t *got,
                                levin_error *error)
{
    (void)error;
    levin_bytes *left = context;
    *got = size < left->size ? size : left->size;
    memcpy(data, left->data, *got);
    *left = (levin_bytes){(const char *)left->data + *got, left->size - *got};
    return LEVIN_OK;
}

static levin_status describe_npy(levin_bytes file, token_shard *shard, int64_t *vocabulary,
                                 levin_error *error)
{
    array values = {shard->path, "the array"};
    npy_layout layout = {0};
    LEVIN_TRY(npy_read_header(&(byte_reader){&file, read_mapped}, &values, &layout, error));
    LEVIN_TRY(array_check_size(&values, file.size, error));
    if (values.rank != 1 || element_is_real(values.type) || values.type.big_endian)
        return levin_fail(error, LEVIN_INVALID,
                          "%s does not hold token ids: one axis of little-endian integers.",
                          shard->path);
    *shard = (token_shard){shard->path, file.data, values.shape[0], values.type.size};
    *vocabulary = values.type.size > 2
                      ? STREAM_ANY_VOCABULARY
                      : 1 << (8 * values.type.size - (values.type.kind == ELEMENT_SIGNED));
    return LEVIN_OK;
}

/* Appends a file's shard, and raises the stream's vocabulary to what its format allows. */
static levin_status add_shard(data_source *source, const char *path, token_stream *stream,
                              buffer *shards, levin_error *error)
{
    const char *dtype = source->host->option(source->host, "dtype")->text;
    int64_t vocabulary = UINT16_MAX + 1;
    levin_bytes file = {0};
    LEVIN_TRY(source_map(source, path, &file, error));
    token_shard shard = {path, file.data};
    if (path_has_suffix(path, ".npy")) {
        LEVIN_TRY(describe_npy(file, &shard, &vocabulary, error));
    } else {
        LEVIN_TRY(format_refuse_foreign(path, error));
        LEVIN_TRY(describe(dtype, file.size, &shard, &vocabulary, error));
    }
    stream->vocabulary = max_i64(stream->vocabulary, vocabulary);
    return buffer_append(shards, &shard, sizeof shard, error);
}

static levin_status tokens_open(void *self, const levin_data_request *request,
                                levin_dataset *dataset, levin_error *error)
{
    token_stream stream = {.infer_vocabulary = 1};
    buffer paths = {0}, shards = {0};
    dataset->count = 0;
    LEVIN_TRY(source_path(self, request, &stream.path, error));
    levin_status status = shards_list(stream.path, request, &paths, error);
    for (size_t at = 0; at < paths.size && status == LEVIN_OK; at += strlen(paths.data + at) + 1)
        status = add_shard(self, paths.data + at, &stream, &shards, error);
    stream.shards = (const token_shard *)shards.data;
    stream.shard_count = shards.size / sizeof *stream.shards;
    if (status == LEVIN_OK && stream.shard_count > 0)
        status = token_stream_open(self, request, &stream, dataset, error);
    buffer_free(&paths);
    buffer_free(&shards);
    return status;
}

/* For `predict`, an .npy file is the arrays plugin's: it holds samples. */
static int32_t tokens_recognise(void *self, const char *path)
{
    const levin_run *run = ((data_source *)self)->host->run;
    return path_has_suffix(path, ".bin") || shards_exist(path) ||
           (shard_is_npy(path) && !(run && run->command == LEVIN_COMMAND_PREDICT));
}

static const levin_option options[] = {
    SOURCE_PATH_OPTION,
    {"dtype", LEVIN_OPTION_TEXT, "auto",
     "The type of a bare file's tokens; auto is uint16, unless they look wider",
     "auto|uint8|uint16|int16|uint32|int32|uint64|int64"},
};
static const levin_data table = {sizeof table, tokens_recognise, tokens_open, token_stream_fill};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = source_create, .destroy = source_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "tokens", "", PACKAGE_VERSION, 30,
             "Token ids in a .bin or .npy file, or in a folder of those");

#include "plugins/data/text/encode.h"

#include "plugins/data/common/unicode.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

enum { MARGIN = 256, MAX_SPACES = 8, MAX_TRIES = 32 };

static levin_bytes slice(const token_job *job, uint64_t start, uint64_t end)
{
    return (levin_bytes){(const char *)job->text.data + start, end - start};
}

/* Moves an offset back to the start of its character. */
static uint64_t align(const token_job *job, uint64_t offset)
{
    const uint8_t *bytes = job->text.data;
    for (int i = 0; i < 3 && offset > 0 && (bytes[offset] & 0xc0) == 0x80; i++)
        offset--;
    return offset;
}

static uint64_t context_start(const token_job *job, uint64_t cut)
{
    return cut > MARGIN ? align(job, cut - MARGIN) : 0;
}

/* Encodes the context before `start` into `before`, and it with the text up to `end` into `all`. */
static levin_status encode_behind_context(const token_job *job, uint64_t start, uint64_t end,
                                          buffer *before, buffer *all, levin_error *error)
{
    const uint64_t first = context_start(job, start);
    const uint64_t valid = unicode_valid_size(slice(job, first, end));
    if (valid < end - first)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: line %" PRIu64 " is not UTF-8. Save it as UTF-8.", job->path,
                          token_job_line(job, first + valid));
    levin_error reason;
    levin_status status = token_job_encode(job, slice(job, first, start), 0, before, &reason);
    if (status == LEVIN_OK)
        status = token_job_encode(job, slice(job, first, end), 0, all, &reason);
    if (status != LEVIN_OK)
        levin_error_set(error, "%.300s, in lines %" PRIu64 " to %" PRIu64 ": %.600s", job->path,
                        token_job_line(job, first), token_job_line(job, end - 1), reason.message);
    return status;
}

/* A fault in the text is left to the chunks, which meet it too and report the first. */
static levin_status try_cut(const token_job *job, uint64_t cut, bool *is_safe, levin_error *error)
{
    buffer before = {0}, all = {0};
    const levin_status status =
        encode_behind_context(job, cut, align(job, cut + MARGIN), &before, &all, error);
    *is_safe = status != LEVIN_OK || ids_common_prefix(&before, &all) == ids_count(&before);
    buffer_free(&before);
    buffer_free(&all);
    return status == LEVIN_INVALID ? LEVIN_OK : status;
}

static bool is_space(const token_job *job, uint64_t offset)
{
    const char byte = ((const char *)job->text.data)[offset];
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

/* Where many cuts in a row fail, the search moves a chunk ahead, so that it stays cheap. */
static levin_status find_cut(const token_job *job, token_chunk *chunk, levin_error *error)
{
    int tries = 0;
    for (uint64_t at = chunk->begin + TOKEN_CHUNK_BYTES; at + (uint64_t)2 * MARGIN < job->text.size;
         at++) {
        uint64_t spaces = 0;
        while (!is_space(job, at - 1) && spaces <= MAX_SPACES && is_space(job, at + spaces))
            spaces++;
        if (spaces == 0 || spaces > MAX_SPACES)
            continue;
        for (chunk->end = at; chunk->end <= at + spaces; chunk->end += spaces) {
            bool is_safe = false;
            LEVIN_TRY(try_cut(job, chunk->end, &is_safe, error));
            if (is_safe)
                return LEVIN_OK;
        }
        at += ++tries % MAX_TRIES == 0 ? TOKEN_CHUNK_BYTES : 0;
    }
    chunk->end = job->text.size;
    return LEVIN_OK;
}

static levin_status encode_chunk(const token_job *job, token_chunk *chunk, levin_error *error)
{
    buffer before = {0}, all = {0};
    levin_status status =
        encode_behind_context(job, chunk->begin, chunk->end, &before, &all, error);
    for (int64_t i = ids_count(&before); i < ids_count(&all) && status == LEVIN_OK; i++) {
        const uint32_t id = (uint32_t)ids_of(&all)[i];
        const uint8_t bytes[] = {(uint8_t)id, (uint8_t)(id >> 8), (uint8_t)(id >> 16),
                                 (uint8_t)(id >> 24)};
        status = buffer_append(&chunk->values, bytes, job->value_size, error);
    }
    buffer_free(&before);
    buffer_free(&all);
    return status;
}

levin_status text_encode(token_job *job, data_source *source, token_shard *ids, levin_error *error)
{
    token_cache cache;
    job->value_size = job->tokenizer->info->vocabulary > UINT16_MAX + 1 ? 4 : 2;
    job->settings = (levin_bytes){"text", strlen("text")};
    job->cut = find_cut;
    job->encode = encode_chunk;
    LEVIN_TRY(token_cache_open(source, job, &cache, error));
    *ids = (token_shard){job->path, cache.values, cache.value_count, (int)job->value_size};
    return LEVIN_OK;
}

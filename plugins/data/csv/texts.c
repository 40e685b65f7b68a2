/* The token cache's text is the column alone, with a NUL after each cell, so the cache outlasts a
 * change to the other columns. */
#include "plugins/data/csv/texts.h"

#include "sdk/support/integers.h"
#include "sdk/support/plural.h"

#include <inttypes.h>

enum { EVENT_TRUNCATED, EVENT_EMPTY };

typedef struct text_settings {
    int64_t max_length;
    int64_t column; /* It gives each column of a file its own entry. */
} text_settings;

static uint64_t cell_end(const token_job *job, uint64_t offset)
{
    return offset + strlen((const char *)job->text.data + offset) + 1;
}

static levin_status cut_at_cell(const token_job *job, token_chunk *chunk, levin_error *error)
{
    (void)error;
    chunk->end = cell_end(job, (uint64_t)min_i64((int64_t)job->text.size - 1,
                                                 (int64_t)chunk->begin + TOKEN_CHUNK_BYTES));
    return LEVIN_OK;
}

static levin_status encode_cell(const token_job *job, token_chunk *chunk, uint64_t offset,
                                buffer *ids, levin_error *error)
{
    const levin_tokenizer_info *info = job->tokenizer->info;
    const int64_t limit = ((const text_settings *)job->settings.data)->max_length;
    const char *cell = (const char *)job->text.data + offset;
    LEVIN_TRY(token_job_encode(job, (levin_bytes){cell, strlen(cell)}, LEVIN_ENCODE_ADD_SPECIAL,
                               ids, error));
    /* Every row is a sample, and attention needs a token. */
    if (ids_count(ids) == 0)
        LEVIN_TRY(buffer_append(ids, &info->padding_id, sizeof(int32_t), error));
    token_event *event = &chunk->events[*cell ? EVENT_TRUNCATED : EVENT_EMPTY];
    if ((!*cell || ids_count(ids) > limit) && event->count++ == 0)
        event->first = offset;
    ids_truncate(ids, limit, info->suffix_length);
    const int32_t unused_label = 0;
    LEVIN_TRY(buffer_append(&chunk->values, ids->data, ids->size, error));
    LEVIN_TRY(buffer_append(&chunk->values, &unused_label, sizeof unused_label, error));
    const uint64_t end = (uint64_t)ids_count(&chunk->values);
    return buffer_append(&chunk->ends, &end, sizeof end, error);
}

static levin_status encode_cells(const token_job *job, token_chunk *chunk, levin_error *error)
{
    buffer ids = {0};
    levin_status status = LEVIN_OK;
    for (uint64_t at = chunk->begin; at < chunk->end && status == LEVIN_OK; at = cell_end(job, at))
        status = encode_cell(job, chunk, at, &ids, error);
    buffer_free(&ids);
    return status;
}

static void warn(const table *rows, const token_job *job, token_event event, const char *what)
{
    int64_t row = 1;
    for (uint64_t at = 0; at < event.first; at = cell_end(job, at))
        row++;
    if (event.count > 0)
        file_say(&rows->file, LEVIN_WARNING,
                 "%" PRIu64 " of %" PRId64 " text%s %s %s. The first is in row %" PRId64 ".",
                 event.count, rows->rows, plural(rows->rows), event.count == 1 ? "is" : "are", what,
                 row);
}

levin_status texts_open(token_samples *samples, data_source *source, const table *rows,
                        const levin_data_request *request, levin_dataset *dataset,
                        levin_error *error)
{
    const text_settings settings = {token_samples_max_length(source->host, request),
                                    (int64_t)rows->text->index};
    buffer cells = {0};
    levin_status status = table_copy_column(rows, rows->text, &cells, error);
    const token_job job = {.path = rows->file.path,
                           .text = {cells.data, cells.size},
                           .tokenizer = request->tokenizer,
                           .value_size = sizeof(int32_t),
                           .settings = {&settings, sizeof settings},
                           .cut = cut_at_cell,
                           .encode = encode_cells};
    if (status == LEVIN_OK)
        status = token_samples_open(samples, source, &job, true, dataset, error);
    if (status == LEVIN_OK) {
        char truncated[80];
        (void)snprintf(truncated, sizeof truncated,
                       "truncated to %" PRId64 " tokens (--data.max-length)", settings.max_length);
        warn(rows, &job, samples->cache.events[EVENT_TRUNCATED], truncated);
        warn(rows, &job, samples->cache.events[EVENT_EMPTY], "empty");
    }
    buffer_free(&cells);
    return status;
}

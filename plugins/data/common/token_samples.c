#include "plugins/data/common/token_samples.h"

#include "plugins/data/common/array.h"
#include "plugins/data/common/token_stream.h"
#include "sdk/support/integers.h"

#include <inttypes.h>
#include <string.h>

levin_status token_samples_check_request(const levin_data_request *request, const char *path,
                                         levin_error *error)
{
    if (!request->takes_fields)
        return levin_fail(error, LEVIN_INVALID,
                          "%s gives input_ids and labels, which this model does not take. Give a "
                          "language model as --model, or a BERT for texts with labels.",
                          path);
    if (!request->tokenizer)
        return levin_fail(error, LEVIN_INVALID,
                          "%s needs a tokenizer. Give --tokenizer=FILE, or a model's folder with a "
                          "tokenizer.json as --model.",
                          path);
    return LEVIN_OK;
}

int64_t token_samples_max_length(const levin_host *host, const levin_data_request *request)
{
    const levin_value *given = host->option(host, "max-length");
    const int64_t length = given->text ? given->integer : request->context;
    return length > 0 ? length : INT64_MAX;
}

void ids_truncate(buffer *ids, int64_t limit, int64_t suffix)
{
    const int64_t count = ids_count(ids), kept = min_i64(suffix, limit);
    if (count <= limit)
        return;
    memmove(ids_of(ids) + limit - kept, ids_of(ids) + count - kept, (size_t)kept * sizeof(int32_t));
    ids->size = (size_t)limit * sizeof(int32_t);
}

static int32_t id_of(int32_t value)
{
    return value < 0 ? ~value : value;
}

int64_t token_samples_length(const token_samples *self, int64_t index)
{
    const int32_t *end = token_samples_values(self, index + 1);
    const int64_t label = !self->classifies ? 0 : end[-1] < 0 ? 1 + ~end[-1] : 1;
    return end - label - token_samples_values(self, index);
}

void token_samples_fill(const token_samples *self, const levin_batch *batch)
{
    int32_t *ids = batch->fields[FIELD_IDS];
    int32_t *labels = self->classifies ? NULL : batch->fields[FIELD_LABELS];
    int32_t *mask = self->classifies ? batch->fields[FIELD_MASK] : NULL;
    for (int64_t row = 0, at = 0; (ids || labels || mask) && row < batch->count; row++) {
        const int64_t length = token_samples_length(self, batch->indices[row]);
        const int32_t *values = token_samples_values(self, batch->indices[row]);
        for (int64_t i = 0; i < batch->length; i++, at++) {
            const int32_t value = i < length ? values[i] : ~self->padding_id;
            if (ids)
                ids[at] = id_of(value);
            if (labels)
                labels[at] = value < 0 ? IGNORED_LABEL : value;
            if (mask)
                mask[at] = i < length;
        }
    }
}

/* A tokenizer may have more tokens than the model, so the ids that occur decide. */
static levin_status check_ids(token_samples *self, const levin_host *host, const token_job *job,
                              levin_error *error)
{
    const int64_t vocabulary = token_stream_model_vocabulary(host, NULL);
    if (vocabulary <= 0 || vocabulary >= job->tokenizer->info->vocabulary)
        return LEVIN_OK;
    if (self->padding_id >= vocabulary)
        self->padding_id = 0;
    for (int64_t index = 0; index < self->cache.sample_count; index++) {
        const int32_t *values = token_samples_values(self, index);
        for (int64_t i = token_samples_length(self, index) - 1; i >= 0; i--)
            if (id_of(values[i]) >= vocabulary)
                return levin_fail(error, LEVIN_INVALID,
                                  "%s: sample %" PRId64 " has the token %d, but the model has a "
                                  "vocabulary of %" PRId64 ". Check the tokenizer.",
                                  job->path, index + 1, id_of(values[i]), vocabulary);
    }
    return LEVIN_OK;
}

levin_status token_samples_open(token_samples *self, data_source *source, const token_job *job,
                                bool classifies, levin_dataset *dataset, levin_error *error)
{
    self->classifies = classifies;
    self->padding_id = job->tokenizer->info->padding_id;
    LEVIN_TRY(token_cache_open(source, job, &self->cache, error));
    LEVIN_TRY(check_ids(self, source->host, job, error));
    int64_t longest = 1;
    for (int64_t i = 0; i < self->cache.sample_count; i++)
        longest = max_i64(longest, token_samples_length(self, i));
    self->fields[FIELD_IDS] = (levin_field){"input_ids", LEVIN_I32, 1, {longest}, 1};
    self->fields[FIELD_MASK] = (levin_field){"attention_mask", LEVIN_I32, 1, {longest}, 1};
    self->fields[FIELD_LABELS] = classifies ? (levin_field){"labels", LEVIN_I32}
                                            : (levin_field){"labels", LEVIN_I32, 1, {longest}, 1};
    dataset->count = self->cache.sample_count;
    dataset->fields = self->fields;
    dataset->field_count = classifies ? FIELD_COUNT : FIELD_MASK;
    dataset->fingerprint = dataset->checksum = self->cache.checksum;
    dataset->schema.vocabulary = job->tokenizer->info->vocabulary;
    return LEVIN_OK;
}

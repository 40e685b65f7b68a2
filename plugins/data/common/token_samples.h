/* Tokenized samples of varying length, as the fields `input_ids`, `labels` and `attention_mask`.
 *
 * In the token cache, a language model's sample is its ids, with ~id for a token that is not
 * trained on. A classifier's is its ids and then its label: a number, or a name's bytes followed by
 * ~(their count). Which class that label means is the plugin's to say. */
#ifndef LEVIN_DATA_TOKEN_SAMPLES_H
#define LEVIN_DATA_TOKEN_SAMPLES_H

#include "plugins/data/common/token_cache.h"

#include <stdbool.h>

#define TOKEN_SAMPLES_LENGTH_OPTION                                                                \
    {                                                                                              \
        "max-length", LEVIN_OPTION_INTEGER, NULL,                                                  \
            "The most tokens that a sample keeps; by default the model's context", "[2,)"          \
    }

/* Only a classifier has the last. */
enum { FIELD_IDS, FIELD_LABELS, FIELD_MASK, FIELD_COUNT };

typedef struct token_samples {
    token_cache cache;
    bool classifies;
    int32_t padding_id;
    levin_field fields[FIELD_COUNT];
} token_samples;

/* Fails unless the model takes fields and the run has a tokenizer. */
levin_status token_samples_check_request(const levin_data_request *request, const char *path,
                                         levin_error *error);
/* --data.max-length, or else the model's context, or else INT64_MAX. */
int64_t token_samples_max_length(const levin_host *host, const levin_data_request *request);
/* Shortens ids to `limit`, keeping the last `suffix` of them, such as BERT's [SEP]. */
void ids_truncate(buffer *ids, int64_t limit, int64_t suffix);

/* Runs the job, checks the ids against the model's vocabulary, and describes the data set but for
 * its handle and its classes. */
levin_status token_samples_open(token_samples *self, data_source *source, const token_job *job,
                                bool classifies, levin_dataset *dataset, levin_error *error);

static inline const int32_t *token_samples_values(const token_samples *self, int64_t index)
{
    return (const int32_t *)self->cache.values + self->cache.offsets[index];
}

/* The number of a sample's ids. */
int64_t token_samples_length(const token_samples *self, int64_t index);
/* Fills all fields but a classifier's labels. */
void token_samples_fill(const token_samples *self, const levin_batch *batch);

#endif

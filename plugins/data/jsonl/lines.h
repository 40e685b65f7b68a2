/* Turns each line of a JSON Lines file into one sample of the token cache. */
#ifndef LEVIN_DATA_JSONL_LINES_H
#define LEVIN_DATA_JSONL_LINES_H

#include "plugins/data/common/token_samples.h"

#define LINES_MAX_SIZE (16 << 20)
#define LINES_MAX_LABEL 65535
#define LINES_MAX_NAME 1024

/* Indices of token_cache.events. */
enum { EVENT_TRUNCATED, EVENT_SKIPPED, EVENT_SKIPPED_AS_LONG, EVENT_LACKS_END, EVENT_OTHER_ROLE };

typedef struct line_settings {
    int64_t max_length;
    int32_t classifies;
    int32_t predicts; /* No line is skipped, and a classifier's labels are read as 0. */
} line_settings;

/* Completes a job that has its path, text and tokenizer. `settings` must outlive it, and gets
 * `classifies` set if the first line has a text and a label. */
levin_status lines_prepare(token_job *job, line_settings *settings, levin_error *error);

/* The label of a classifier's sample. */
typedef struct labelled_text {
    int32_t number; /* -1 if the label is a name. */
    char name[LINES_MAX_NAME + 1];
} labelled_text;

void lines_read_label(const token_cache *cache, int64_t index, labelled_text *sample);

#endif

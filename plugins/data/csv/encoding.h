/* The encoding of a table's cells as model inputs and targets: numeric columns are standardized,
 * and categorical ones are one-hot encoded. It is fitted on the training table and saved in
 * checkpoints, so that every later table is encoded alike. */
#ifndef LEVIN_DATA_CSV_ENCODING_H
#define LEVIN_DATA_CSV_ENCODING_H

#include "plugins/data/csv/cell.h"

#define ENCODING_MAX_CATEGORIES 10000 /* In one column. */
#define ENCODING_MAX_INPUTS 131072
#define ENCODING_MAX_BYTES (8 << 20)

typedef struct feature {
    json_t *name;
    json_t *categories; /* A category's index by its key; NULL for a number. */
    int numeric_keys;   /* The categories are numbers, so that 1.0 is 1. */
    double mean, scale;
    int decimal_comma; /* The training table had decimal commas here. */
    int is_text;       /* It goes to the tokenizer, and is the only input. */
} feature;

/* Starts zeroed. */
typedef struct encoding {
    feature *features; /* The inputs in order, then the target. */
    size_t count;
    json_t *class_names; /* By index, as the training table spells them. */
    json_t *positions;   /* A feature's index by the key of its name. */
    int match_case;
    int64_t headerless_width; /* The training table's columns if it had no header; otherwise 0. */
} encoding;

void encoding_free(encoding *self);
/* Appends JSON. */
levin_status encoding_save(const encoding *self, buffer *text, levin_error *error);
levin_status encoding_load(encoding *self, levin_bytes text, levin_error *error);
/* Fills in `positions`, once the features are complete. */
levin_status encoding_index(encoding *self, levin_error *error);

static inline feature *encoding_target(const encoding *self)
{
    return &self->features[self->count - 1];
}

static inline const char *feature_name(const feature *self)
{
    return json_string_value(self->name);
}

/* The number of model inputs that a feature produces. */
static inline int64_t feature_width(const feature *self)
{
    return self->categories ? (int64_t)json_object_size(self->categories) : 1;
}

int64_t encoding_width(const encoding *self);

#endif

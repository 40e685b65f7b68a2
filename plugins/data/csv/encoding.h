/* How a table's cells become a model's inputs and targets. It is learned from the training table
 * and kept in checkpoints, so that every later table is treated alike. */
#ifndef LEVIN_DATA_CSV_ENCODING_H
#define LEVIN_DATA_CSV_ENCODING_H

#include "plugins/data/csv/table.h"

#define ENCODING_MAX_CATEGORIES 10000 /* In one column. */
#define ENCODING_MAX_INPUTS 131072
#define ENCODING_MAX_BYTES (8 << 20)

typedef struct field {
    json_t *name;
    /* A category's index by its key; NULL for a number, which is standardised. */
    json_t *categories;
    int numeric_keys; /* The categories are numbers, so that 1.0 is 1. */
    double mean, scale;
    int had_commas; /* As the decimal mark, in the training table. */
} field;

/* Starts zeroed. */
typedef struct encoding {
    field *fields; /* The inputs in order, then the target. */
    size_t count;
    json_t *class_names; /* By index, as the training table spells them. */
    int match_case;
    int64_t unnamed; /* The number of columns if the training table had no header; otherwise 0. */
} encoding;

/* Reads the options that choose the target and the columns. */
levin_status encoding_learn(encoding *self, const table *rows, levin_error *error);
void encoding_free(encoding *self);

/* Fills in what an encoding, if it has any fields, tells about a later table. The caller releases
 * the two objects, also after a failure. */
levin_status encoding_foresee(const encoding *self, foresight *known, levin_error *error);

/* Appends JSON. */
levin_status encoding_save(const encoding *self, buffer *text, levin_error *error);
levin_status encoding_load(encoding *self, levin_bytes text, levin_error *error);

static inline const field *encoding_target(const encoding *self)
{
    return &self->fields[self->count - 1];
}

static inline const char *field_name(const field *self)
{
    return json_string_value(self->name);
}

/* The model's inputs that a field takes up. */
static inline int64_t field_width(const field *self)
{
    return self->categories ? (int64_t)json_object_size(self->categories) : 1;
}

int64_t encoding_width(const encoding *self);

/* Where a field is in one table. */
typedef struct binding {
    size_t column;
    int mark;
} binding;

/* Replaces `key` with that of a row's category; it is empty if the cell is. */
levin_status encoding_key(const encoding *self, const field *categorical, const table *rows,
                          binding place, const record *row, buffer *key, levin_error *error);

#endif

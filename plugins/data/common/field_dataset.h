/* A data set of named arrays, like a PyTorch Dataset that returns a dict, with its collation.
 *
 * A field's first axis may differ in length from sample to sample. Its array is then either ragged
 * (the samples concatenated, with offsets) or padded (with lengths). A batch pads it with -100 if
 * it holds labels, and otherwise with 0, whatever the file's own padding is. */
#ifndef LEVIN_DATA_FIELD_DATASET_H
#define LEVIN_DATA_FIELD_DATASET_H

#include "plugins/data/common/array.h"

typedef struct field_source {
    const char *name;
    array values;
    /* At most one of these has data: one more integer than there are samples, or as many. */
    array offsets, lengths;
    int is_label;    /* Its integers are padded with -100. */
    int64_t classes; /* If not 0, the values must be class indices, also if they are floats. */
} field_source;

static inline int64_t field_source_samples(const field_source *self)
{
    return self->offsets.data ? self->offsets.shape[0] - 1 : self->values.shape[0];
}

/* Describes the fields and checks their values. All must have the same number of samples. The list
 * is copied, but not the arrays' data. */
levin_status field_dataset_open(data_source *source, const levin_data_request *request,
                                const field_source *fields, uint32_t count, levin_dataset *dataset,
                                levin_error *error);
/* Implement levin_data.fill and levin_data.length. */
levin_status field_dataset_fill(void *self, void *handle, const levin_batch *batch,
                                levin_error *error);
int64_t field_dataset_length(void *self, void *handle, int64_t index);

#endif

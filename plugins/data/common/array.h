/* An n-dimensional array from a file. Its first axis indexes the samples. It is either mapped in
 * place or, if it is compressed or column-major, decoded into shared memory. */
#ifndef LEVIN_DATA_ARRAY_H
#define LEVIN_DATA_ARRAY_H

#include "plugins/data/common/source.h"
#include "sdk/support/elements.h"

#define ARRAY_MAX_SAMPLE (1 << 28) /* Values in one sample. */

typedef struct array {
    const char *path;
    const char *name; /* For messages, such as "x_train" or "labels". */
    element_type type;
    int32_t rank;
    int64_t shape[LEVIN_MAX_RANK];
    int64_t width;    /* Values per sample. */
    uint64_t size;    /* Bytes in all. */
    const char *data; /* Row-major, and perhaps not aligned. */
    int is_decoded;   /* `data` is shared memory, not the mapped file. */
} array;

/* Checks the shape, and derives `width` and `size` from it. */
levin_status array_validate_shape(array *self, levin_error *error);
/* Checks that the `available` bytes after a header are exactly the size of the array. */
levin_status array_check_size(const array *self, uint64_t available, levin_error *error);
/* Points the array at the rest of a mapped file, from `offset` on. */
levin_status array_map(array *self, data_source *source, uint64_t offset, levin_error *error);

/* A sequential input stream, usually a decompressor. */
typedef struct byte_reader {
    void *context;
    /* `*got` is less than `size` only at the end. */
    levin_status (*read)(void *context, void *data, size_t size, size_t *got, levin_error *error);
} byte_reader;

/* Deflate's largest compression ratio. A header that claims more is corrupt. */
#define DEFLATE_MAX_RATIO 1032

/* Reads the rest of the stream into shared memory, in row-major order. */
levin_status array_load(array *self, data_source *source, const byte_reader *reader,
                        int column_major, levin_error *error);

/* Whether all of an array is read when it is opened, or is small enough to be. */
static inline int array_is_read(const array *self)
{
    return self->is_decoded || element_is_real(self->type) || self->size <= SOURCE_MAX_SCAN;
}

/* Checks that two arrays have the same number of samples. */
levin_status array_check_counts(const array *self, const array *other, levin_error *error);

enum { FINITE_ONLY, ALLOW_INFINITY };

/* Refuses a NaN among `count` values from `first` on. An array of integers passes unread. */
levin_status array_check_floats(const levin_host *host, const array *self, int64_t first,
                                int64_t count, int infinity, levin_error *error);

#define IGNORED_LABEL (-100) /* PyTorch's default ignore_index. */
enum { INDEX_TOKENS, INDEX_LABELS };

typedef struct array_indices {
    int64_t bound; /* Above the largest. */
    int has_ignored;
} array_indices;

/* Checks that all values are whole numbers in [0, limit) or, as INDEX_LABELS, IGNORED_LABEL, and
 * adds them to `found`. `advice` ends the message about one that is too large. */
levin_status array_check_indices(const array *self, int kind, int64_t limit, const char *advice,
                                 array_indices *found, levin_error *error);

/* Converts `count` values from `first` on to a LEVIN_* type, in which they must fit. */
void array_copy(const array *self, int64_t first, int64_t count, int32_t type, void *to);

#endif

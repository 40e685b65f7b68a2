/* A file's array, whose first axis counts samples, and how it gets into memory. */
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
} array;

/* Checks the shape, and derives `width` and `size` from it. */
levin_status array_measure(array *self, levin_error *error);
/* Checks that what follows the header in a file is as long as the array. */
levin_status array_check_size(const array *self, uint64_t available, levin_error *error);
/* Points the array at the rest of a mapped file, from `offset` on. */
levin_status array_map(array *self, source *owner, uint64_t offset, levin_error *error);

/* Bytes that come in order, usually from a decompressor. */
typedef struct byte_reader {
    void *context;
    /* `*got` is less than `size` only at the end. */
    levin_status (*read)(void *context, void *data, size_t size, size_t *got, levin_error *error);
} byte_reader;

/* Deflate cannot shrink anything further, so a header that promises more is lying. */
#define DEFLATE_MAX_RATIO 1032

/* Reads all that is left into memory that the ranks share, making it row-major. */
levin_status array_load(array *self, source *owner, const byte_reader *reader, int column_major,
                        levin_error *error);

#endif

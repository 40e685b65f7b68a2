/* Reads safetensors files, and builds the header of a new one. Link $(SAFETENSORS_LIBS).
 *
 * A file is an 8-byte little-endian length, a JSON header of that length, and the tensors' bytes.
 * The header maps each name to a dtype, a shape and a byte range. */
#ifndef LEVIN_SUPPORT_SAFETENSORS_H
#define LEVIN_SUPPORT_SAFETENSORS_H

#include "sdk/support/buffer.h"
#include "sdk/support/elements.h"

#include <jansson.h>

#define SAFETENSORS_MAX_HEADER (32 << 20)

typedef struct safetensors_entry {
    const char *name;
    const char *dtype; /* As the format spells it: "F32", "BF16", "I64", ... */
    element_type type; /* Its kind is 0 if Levin cannot convert it. */
    int32_t rank;
    int64_t shape[LEVIN_MAX_RANK];
    int64_t count;
    uint64_t offset, size;           /* In bytes, from the start of the file. */
    const struct safetensors *shard; /* That file, if the tensors are spread over several. */
} safetensors_entry;

/* Starts zeroed. */
typedef struct safetensors {
    char *path;
    int descriptor;
    uint64_t file_size, data_offset;
    size_t count;
    safetensors_entry *entries; /* Sorted by name. */
    json_t *header;
    struct safetensors *shards; /* If there are any, the struct has no file of its own. */
    size_t shard_count;
} safetensors;

/* Validates the header, and that the tensors cover the rest of the file exactly. An invalid file
 * is LEVIN_INVALID, with its path in the message. */
levin_status safetensors_open(safetensors *file, const char *path, levin_error *error);
/* The same for a file that is already open. It takes the descriptor, even if it fails. */
levin_status safetensors_adopt(safetensors *file, int descriptor, uint64_t size, const char *path,
                               levin_error *error);
/* Lists the tensors of the open `shards` as the struct's own. No name may occur twice. */
levin_status safetensors_join_shards(safetensors *file, levin_error *error);
/* Safe on a zeroed struct, and after a failed open. */
void safetensors_close(safetensors *file);

const safetensors_entry *safetensors_find(const safetensors *file, const char *name);
/* A metadata value, or NULL. */
const char *safetensors_metadata(const safetensors *file, const char *key);
/* Reads a whole tensor of any numeric type as floats, with little extra memory. */
levin_status safetensors_read_floats(const safetensors *file, const safetensors_entry *entry,
                                     float *values, levin_error *error);
/* Reads a whole tensor as a LEVIN_F32 or the like. Any number converts to a float or a boolean;
 * other types must be the file's own. */
levin_status safetensors_read(const safetensors *file, const safetensors_entry *entry, int32_t type,
                              void *values, levin_error *error);

/* Appends everything that precedes the data of a file of tensors, which follow in the order given
 * and start at a multiple of 64 bytes. Only an entry's name, type, rank and shape are read.
 * `metadata` is an object of strings; it comes first in the header, in its own order. */
levin_status safetensors_header(const safetensors_entry *entries, size_t count, json_t *metadata,
                                buffer *header, levin_error *error);

#endif

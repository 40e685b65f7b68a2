/* What an array's name says: its split, as in labels_val or val_labels, and whether it is the
 * input or the target of a model that takes no named fields. */
#ifndef LEVIN_DATA_ARRAYS_NAMES_H
#define LEVIN_DATA_ARRAYS_NAMES_H

#include "plugins/data/arrays/archive.h"

#define OFFSETS_SUFFIX "_offsets"
#define LENGTHS_SUFFIX "_lengths"

enum { INPUTS, TARGETS, ROLES };

typedef struct parsed_name {
    archive_name stem; /* The name without its split. X and Y become x and y. */
    int part;          /* LEVIN_PART_TRAIN if it names no split. */
    int role;          /* ROLES if it has none. */
} parsed_name;

parsed_name name_parse(const char *name);
/* Fails because two arrays, given by index, have one role or one stem in the same split. */
levin_status name_fail_duplicate(const archive *file, size_t first, size_t second,
                                 levin_error *error);

#endif

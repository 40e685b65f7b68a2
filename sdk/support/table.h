/* A map from byte strings to byte strings. It copies both. */
#ifndef LEVIN_SUPPORT_TABLE_H
#define LEVIN_SUPPORT_TABLE_H

#include <levin/types.h>
#include <string.h>

/* Starts zeroed. */
typedef struct byte_table {
    void *root;
    uint64_t size; /* Approximate memory use, for enforcing a limit. */
} byte_table;

levin_status table_set(byte_table *self, levin_bytes key, levin_bytes value, levin_error *error);
/* NULL if the key is not set. Valid until it is set again. */
const levin_bytes *table_get(const byte_table *self, levin_bytes key);
void table_free(byte_table *self);

static inline levin_bytes bytes_of_text(const char *text)
{
    return (levin_bytes){text, strlen(text)};
}

#endif

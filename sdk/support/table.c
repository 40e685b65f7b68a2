#include "sdk/support/table.h"

#include "sdk/support/buffer.h"

#include <search.h>
#include <stdlib.h>

/* The key's bytes and then the value's follow it in one allocation. */
typedef struct record {
    levin_bytes key, value;
} record;

static int compare(const void *first, const void *second)
{
    const levin_bytes *a = &((const record *)first)->key;
    const levin_bytes *b = &((const record *)second)->key;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return a->size > 0 ? memcmp(a->data, b->data, a->size) : 0;
}

static uint64_t footprint(const record *item)
{
    return 2 * sizeof *item + item->key.size + item->value.size;
}

levin_status table_set(byte_table *self, levin_bytes key, levin_bytes value, levin_error *error)
{
    record *added = malloc(sizeof *added + key.size + value.size);
    if (!added)
        return out_of_memory(error);
    char *bytes = (char *)(added + 1);
    if (key.size > 0)
        memcpy(bytes, key.data, key.size);
    if (value.size > 0)
        memcpy(bytes + key.size, value.data, value.size);
    *added = (record){{bytes, key.size}, {bytes + key.size, value.size}};

    record **slot = tsearch(added, &self->root, compare);
    if (!slot) {
        free(added);
        return out_of_memory(error);
    }
    self->size += footprint(added);
    if (*slot != added) {
        self->size -= footprint(*slot);
        free(*slot);
        *slot = added;
    }
    return LEVIN_OK;
}

const levin_bytes *table_get(const byte_table *self, levin_bytes key)
{
    const record wanted = {.key = key};
    record *const *slot = tfind(&wanted, &self->root, compare);
    return slot ? &(*slot)->value : NULL;
}

void table_free(byte_table *self)
{
    tdestroy(self->root, free);
    *self = (byte_table){0};
}

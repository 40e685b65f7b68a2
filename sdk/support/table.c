#include "sdk/support/table.h"

#include "sdk/support/buffer.h"

#include <search.h>
#include <stdlib.h>

/* The key's bytes and then the value's follow it in one allocation. */
typedef struct table_entry {
    levin_bytes key, value;
} table_entry;

static int compare(const void *first, const void *second)
{
    const levin_bytes *a = &((const table_entry *)first)->key;
    const levin_bytes *b = &((const table_entry *)second)->key;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return a->size > 0 ? memcmp(a->data, b->data, a->size) : 0;
}

static uint64_t entry_size(const table_entry *item)
{
    return 2 * sizeof *item + item->key.size + item->value.size;
}

levin_status table_set(byte_table *self, levin_bytes key, levin_bytes value, levin_error *error)
{
    table_entry *added = malloc(sizeof *added + key.size + value.size);
    if (!added)
        return out_of_memory(error);
    char *bytes = (char *)(added + 1);
    if (key.size > 0)
        memcpy(bytes, key.data, key.size);
    if (value.size > 0)
        memcpy(bytes + key.size, value.data, value.size);
    *added = (table_entry){{bytes, key.size}, {bytes + key.size, value.size}};

    table_entry **slot = tsearch(added, &self->root, compare);
    if (!slot) {
        free(added);
        return out_of_memory(error);
    }
    self->size += entry_size(added);
    if (*slot != added) {
        self->size -= entry_size(*slot);
        free(*slot);
        *slot = added;
    }
    return LEVIN_OK;
}

const levin_bytes *table_get(const byte_table *self, levin_bytes key)
{
    const table_entry wanted = {.key = key};
    table_entry *const *slot = tfind(&wanted, &self->root, compare);
    return slot ? &(*slot)->value : NULL;
}

void table_free(byte_table *self)
{
    tdestroy(self->root, free);
    *self = (byte_table){0};
}

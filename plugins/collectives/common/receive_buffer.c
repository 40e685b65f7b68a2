#include "plugins/collectives/common/receive_buffer.h"

#include "plugins/collectives/common/sum.h"
#include "sdk/support/buffer.h"

#include <stdlib.h>

levin_status receive_buffer_prepare(receive_buffer *self, int32_t count, size_t part_size,
                                    levin_error *error)
{
    const size_t size = (size_t)count * (sizeof *self->parts + part_size);
    if (size > self->capacity) {
        receive_buffer_free(self);
        if (!(self->parts = malloc(size)))
            return out_of_memory(error);
        self->capacity = size;
    }
    self->part_size = part_size;
    for (int32_t index = 0; index < count; index++)
        self->parts[index] = (char *)(self->parts + count) + (size_t)index * part_size;
    return LEVIN_OK;
}

void receive_buffer_sum(const receive_buffer *self, int32_t type, int32_t count, char *target)
{
    sum_buffers(type, self->parts, count, &target, 1, 0, self->part_size);
}

void receive_buffer_free(receive_buffer *self)
{
    free(self->parts);
    *self = (receive_buffer){0};
}

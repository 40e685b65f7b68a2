#include "sdk/support/buffer.h"

#include <stdlib.h>
#include <string.h>

levin_status buffer_append(buffer *self, const void *data, size_t size, levin_error *error)
{
    if (size > SIZE_MAX / 4 - self->size)
        return out_of_memory(error);
    if (!self->data || self->size + size >= self->capacity) {
        const size_t capacity = 2 * self->size + size + 64;
        char *grown = realloc(self->data, capacity);
        if (!grown)
            return out_of_memory(error);
        self->data = grown;
        self->capacity = capacity;
    }
    if (size > 0)
        memcpy(self->data + self->size, data, size);
    self->size += size;
    self->data[self->size] = '\0';
    return LEVIN_OK;
}

levin_status buffer_printf(buffer *self, levin_error *error, const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return out_of_memory(error);
    const levin_status status = buffer_append(self, text, (size_t)length, error);
    free(text);
    return status;
}

static levin_status write_to_buffer(void *context, const void *data, uint64_t size,
                                    levin_error *error)
{
    return buffer_append(context, data, size, error);
}

levin_sink buffer_sink(buffer *self)
{
    return (levin_sink){self, write_to_buffer};
}

void buffer_free(buffer *self)
{
    free(self->data);
    *self = (buffer){0};
}

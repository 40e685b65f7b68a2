/* A growable byte buffer, also used for strings and arrays. */
#ifndef LEVIN_SUPPORT_BUFFER_H
#define LEVIN_SUPPORT_BUFFER_H

#include <levin/types.h>

/* Starts zeroed. After any append, a zero byte follows `data[size - 1]`, so text is a string. */
typedef struct buffer {
    char *data;
    size_t size, capacity;
} buffer;

levin_status buffer_append(buffer *self, const void *data, size_t size, levin_error *error);
__attribute__((format(printf, 3, 4))) levin_status buffer_printf(buffer *self, levin_error *error,
                                                                 const char *format, ...);
/* A sink that appends to the buffer. */
levin_sink buffer_sink(buffer *self);
void buffer_free(buffer *self);

#define out_of_memory(error) levin_fail(error, LEVIN_NO_MEMORY, "out of memory.")

#endif

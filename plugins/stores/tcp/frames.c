#include "plugins/stores/tcp/frames.h"

#include <string.h>

/* After an incomplete or malformed field, later reads do nothing. */
typedef struct reader {
    const char *data;
    size_t at, size;
    int state;
} reader;

static const char *take(reader *self, size_t count)
{
    if (self->state == FRAME_COMPLETE && self->size - self->at < count)
        self->state = FRAME_INCOMPLETE;
    if (self->state != FRAME_COMPLETE)
        return NULL;
    self->at += count;
    return self->data + self->at - count;
}

static void read_into(reader *self, void *value, size_t size)
{
    const char *bytes = take(self, size);
    if (bytes)
        memcpy(value, bytes, size);
}

static uint64_t read_count(reader *self, uint64_t limit)
{
    uint64_t count = 0;
    read_into(self, &count, sizeof count);
    if (count <= limit)
        return count;
    self->state = FRAME_MALFORMED;
    return 0;
}

static levin_bytes read_blob(reader *self, uint64_t limit)
{
    const uint64_t size = read_count(self, limit);
    return (levin_bytes){take(self, size), size};
}

static levin_bytes read_keys(reader *self, uint64_t count)
{
    const size_t start = self->at;
    for (uint64_t i = 0; i < count; i++)
        (void)read_blob(self, KEY_LIMIT);
    return (levin_bytes){self->data + start, self->at - start};
}

int frame_parse(const void *data, size_t size, frame *parsed)
{
    *parsed = (frame){0};
    if (size == 0)
        return FRAME_INCOMPLETE;
    reader input = {data, 1, size, FRAME_COMPLETE};
    uint32_t word = 0;
    switch (parsed->opcode = *(const uint8_t *)data) {
    case FRAME_VALIDATE:
    case FRAME_PING:
        read_into(&input, &word, sizeof word);
        parsed->number = word;
        break;
    case FRAME_SET:
        parsed->keys = read_keys(&input, 1);
        parsed->value = read_blob(&input, VALUE_LIMIT);
        break;
    case FRAME_GET:
        parsed->keys = read_keys(&input, 1);
        break;
    case FRAME_ADD:
        parsed->keys = read_keys(&input, 1);
        read_into(&input, &parsed->number, sizeof parsed->number);
        break;
    case FRAME_CHECK:
    case FRAME_WAIT:
        parsed->keys = read_keys(&input, read_count(&input, KEY_COUNT_LIMIT));
        break;
    default:
        return FRAME_MALFORMED;
    }
    parsed->size = input.at;
    if (input.state == FRAME_COMPLETE && parsed->opcode == FRAME_VALIDATE && word != FRAME_MAGIC)
        return FRAME_MALFORMED;
    return input.state;
}

int frame_next_key(levin_bytes *keys, levin_bytes *key)
{
    reader input = {keys->data, 0, keys->size, FRAME_COMPLETE};
    *key = read_blob(&input, KEY_LIMIT);
    if (input.state != FRAME_COMPLETE)
        return 0;
    *keys = (levin_bytes){input.data + input.at, input.size - input.at};
    return 1;
}

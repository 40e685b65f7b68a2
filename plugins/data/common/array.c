#include "plugins/data/common/array.h"

#include "sdk/support/buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 1 << 20 };

levin_status array_validate_shape(array *self, levin_error *error)
{
    const shape_text shape = shape_list(self->rank, self->shape);
    if (self->rank == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: %s is a single value, but needs an axis that counts the samples.",
                          self->path, self->name);
    self->width = 1;
    for (int32_t axis = 1; axis < self->rank; axis++)
        if (__builtin_mul_overflow(self->width, self->shape[axis], &self->width) ||
            self->width > ARRAY_MAX_SAMPLE)
            return levin_fail(error, LEVIN_INVALID,
                              "%s: %s has the shape %s; the limit is %d values per sample.",
                              self->path, self->name, shape.text, ARRAY_MAX_SAMPLE);
    int64_t size = 0;
    if (__builtin_mul_overflow(self->shape[0], self->width * self->type.size, &size))
        return levin_fail(error, LEVIN_INVALID, "%s is damaged: %s has the impossible shape %s.",
                          self->path, self->name, shape.text);
    if (size == 0)
        return levin_fail(error, LEVIN_INVALID, "%s: %s is empty; its shape is %s.", self->path,
                          self->name, shape.text);
    self->size = (uint64_t)size;
    return LEVIN_OK;
}

levin_status array_check_size(const array *self, uint64_t available, levin_error *error)
{
    if (available == self->size)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "%s is %s: %s, of shape %s, should take %" PRIu64 " bytes, but there are "
                      "%" PRIu64 ".",
                      self->path, available < self->size ? "truncated" : "damaged", self->name,
                      shape_list(self->rank, self->shape).text, self->size, available);
}

levin_status array_map(array *self, data_source *source, uint64_t offset, levin_error *error)
{
    levin_bytes file = {0};
    LEVIN_TRY(source_map(source, self->path, &file, error));
    LEVIN_TRY(array_check_size(self, file.size > offset ? file.size - offset : 0, error));
    self->data = (const char *)file.data + offset;
    return LEVIN_OK;
}

typedef struct array_loader {
    const array *array;
    const levin_host *host;
    const byte_reader *reader;
    char *staging; /* One chunk of a column-major array; otherwise NULL. */
    /* The destination of the next staged element, as an index and as a byte offset. */
    int64_t position[LEVIN_MAX_RANK], offset;
} array_loader;

static void scatter(array_loader *load, size_t size, char *memory)
{
    const array *self = load->array;
    int64_t strides[LEVIN_MAX_RANK] = {0}, stride = self->type.size;
    for (int32_t axis = self->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= self->shape[axis];
    }
    for (size_t done = 0; done < size; done += self->type.size) {
        memcpy(memory + load->offset, load->staging + done, self->type.size);
        for (int32_t axis = 0; axis < self->rank; axis++) {
            load->offset += strides[axis];
            if (++load->position[axis] < self->shape[axis])
                break;
            load->offset -= self->shape[axis] * strides[axis];
            load->position[axis] = 0;
        }
    }
}

static levin_status fill_array(void *context, void *memory, uint64_t size, levin_error *error)
{
    array_loader *load = context;
    const byte_reader *reader = load->reader;
    size_t got = 0;
    for (uint64_t done = 0; done < size; done += got) {
        const size_t wanted = size - done < CHUNK ? size - done : CHUNK;
        char *chunk = load->staging ? load->staging : (char *)memory + done;
        LEVIN_TRY(load->host->check(load->host, error));
        LEVIN_TRY(reader->read(reader->context, chunk, wanted, &got, error));
        if (got < wanted)
            return array_check_size(load->array, done + got, error);
        if (load->staging)
            scatter(load, got, memory);
    }
    /* A decompressor verifies its checksum only at the end of the stream, so read past the
     * data. */
    char extra;
    LEVIN_TRY(reader->read(reader->context, &extra, 1, &got, error));
    if (got > 0)
        return levin_fail(error, LEVIN_INVALID, "%s is damaged: %s is longer than its shape, %s.",
                          load->array->path, load->array->name,
                          shape_list(load->array->rank, load->array->shape).text);
    return LEVIN_OK;
}

levin_status array_load(array *self, data_source *source, const byte_reader *reader,
                        int column_major, levin_error *error)
{
    array_loader load = {self, source->host, reader, column_major ? malloc(CHUNK) : NULL};
    if (column_major && !load.staging)
        return out_of_memory(error);
    const void *memory = NULL;
    const levin_status status =
        source_share(source, self->path, self->name, self->size, fill_array, &load, &memory, error);
    free(load.staging);
    self->data = memory;
    return status;
}

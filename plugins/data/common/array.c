#include "plugins/data/common/array.h"

#include "sdk/support/buffer.h"
#include "sdk/support/integers.h"
#include "sdk/support/plural.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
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
                      "%s is %s: %s, of shape %s, should take %" PRIu64 " byte%s, but there %s "
                      "%" PRIu64 ".",
                      self->path, available < self->size ? "truncated" : "damaged", self->name,
                      shape_list(self->rank, self->shape).text, self->size,
                      plural((int64_t)self->size), available == 1 ? "is" : "are", available);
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
    self->is_decoded = 1;
    return status;
}

levin_status array_check_counts(const array *self, const array *other, levin_error *error)
{
    if (self->shape[0] == other->shape[0])
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "%s has %" PRId64 " sample%s in %s, but %s has %" PRId64 " in %s. The counts "
                      "must match.",
                      self->path, self->shape[0], plural(self->shape[0]), self->name,
                      strcmp(self->path, other->path) ? other->path : "it", other->shape[0],
                      other->name);
}

levin_status array_check_floats(const levin_host *host, const array *self, int64_t first,
                                int64_t count, int infinity, levin_error *error)
{
    enum { BLOCK = 4096 };
    const float largest = infinity == ALLOW_INFINITY ? INFINITY : FLT_MAX;
    const int64_t end = element_is_real(self->type) ? first + count : first;
    for (; first < end; first += BLOCK) {
        float block[BLOCK];
        const int64_t length = min_i64(end - first, BLOCK);
        LEVIN_TRY(host->check(host, error));
        array_copy(self, first, length, LEVIN_F32, block);
        int valid = 1;
        for (int64_t i = 0; i < length; i++)
            valid &= fabsf(block[i]) <= largest;
        for (int64_t i = 0; !valid && i < length; i++)
            if (!(fabsf(block[i]) <= largest))
                return levin_fail(error, LEVIN_INVALID,
                                  "%s: sample %" PRId64 " of %s holds %s (at position %" PRId64
                                  "). Replace the value, or drop the sample.",
                                  self->path, (first + i) / self->width, self->name,
                                  isnan(block[i]) ? "NaN" : "a value that is infinite as a float",
                                  (first + i) % self->width);
    }
    return LEVIN_OK;
}

levin_status array_check_indices(const array *self, int kind, int64_t limit, const char *advice,
                                 array_indices *found, levin_error *error)
{
    for (int64_t i = 0; i < self->shape[0] * self->width; i++) {
        const double value = element_value(self->type, self->data + i * self->type.size);
        if (kind == INDEX_LABELS && value == IGNORED_LABEL)
            found->has_ignored = 1;
        else if (value >= 0 && value < (double)limit && value == floor(value))
            found->bound = max_i64(found->bound, (int64_t)value + 1);
        else
            return levin_fail(error, LEVIN_INVALID,
                              "%s: sample %" PRId64 " of %s has the %s %.15g, which is out of "
                              "range: it must be a whole number from 0 to %" PRId64 "%s.%s",
                              self->path, i / self->width, self->name,
                              kind == INDEX_LABELS ? "label" : "token", value, limit - 1,
                              kind == INDEX_LABELS ? ", or -100 to be ignored" : "",
                              value >= (double)limit ? advice : "");
    }
    return LEVIN_OK;
}

void array_copy(const array *self, int64_t first, int64_t count, int32_t type, void *to)
{
    const element_type stored = self->type;
    const char *from = self->data + first * stored.size;
    const int is_native = stored.big_endian == (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
    if (type == LEVIN_F32) {
        elements_to_floats(stored, from, count, to);
        return;
    }
    if (type == LEVIN_U8 ||
        (stored.kind == ELEMENT_SIGNED && stored.size == levin_type_size(type) && is_native)) {
        memcpy(to, from, (size_t)count * stored.size);
        return;
    }
    for (int64_t i = 0; i < count; i++, from += stored.size) {
        const int64_t value = element_is_real(stored) ? (int64_t)element_value(stored, from)
                                                      : element_integer(stored, from);
        if (type == LEVIN_I64)
            ((int64_t *)to)[i] = value;
        else if (type == LEVIN_I32)
            ((int32_t *)to)[i] = (int32_t)value;
        else
            ((uint8_t *)to)[i] = (uint8_t)value;
    }
}

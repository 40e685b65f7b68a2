#include "plugins/data/idx/format.h"

#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

typedef struct idx_file {
    const char *path;
    gzFile stream; /* Passes a plain file through. */
} idx_file;

static element_type type_of(uint8_t code)
{
    static const element_type types[] = {
        [0x08] = {ELEMENT_UNSIGNED, 1, 1}, [0x09] = {ELEMENT_SIGNED, 1, 1},
        [0x0b] = {ELEMENT_SIGNED, 2, 1},   [0x0c] = {ELEMENT_SIGNED, 4, 1},
        [0x0d] = {ELEMENT_REAL, 4, 1},     [0x0e] = {ELEMENT_REAL, 8, 1},
    };
    return code < LEVIN_COUNT(types) ? types[code] : (element_type){0};
}

int idx_has_magic(const uint8_t start[4])
{
    return start[0] == 0 && start[1] == 0 && type_of(start[2]).kind && start[3] > 0;
}

static levin_status read_stream(void *context, void *data, size_t size, size_t *got,
                                levin_error *error)
{
    const idx_file *file = context;
    const int count = gzread(file->stream, data, (unsigned)size);
    int code = Z_OK;
    gzerror(file->stream, &code);
    if (code == Z_ERRNO)
        return file_fail(error, LEVIN_FAILED, "read", file->path);
    if (code == Z_MEM_ERROR)
        return out_of_memory(error);
    if (code != Z_OK || count < 0)
        return levin_fail(error, LEVIN_INVALID, "%s is %s. Copy or download it again.", file->path,
                          code == Z_BUF_ERROR ? "truncated: its compressed data ends early"
                                              : "damaged: its compressed data does not check out");
    *got = (size_t)count;
    return LEVIN_OK;
}

static levin_status read_word(idx_file *file, uint8_t word[4], levin_error *error)
{
    size_t got = 0;
    LEVIN_TRY(read_stream(file, word, 4, &got, error));
    if (got < 4)
        return levin_fail(error, LEVIN_INVALID, "%s is truncated: it ends within its header.",
                          file->path);
    return LEVIN_OK;
}

static levin_status read_header(idx_file *file, array *values, levin_error *error)
{
    uint8_t word[4];
    LEVIN_TRY(read_word(file, word, error));
    if (!idx_has_magic(word))
        return levin_fail(error, LEVIN_INVALID,
                          "%s is not an IDX file: it starts with %02x %02x %02x %02x, where "
                          "MNIST's images have the magic number 00 00 08 03.",
                          file->path, word[0], word[1], word[2], word[3]);
    if (word[3] > LEVIN_MAX_RANK)
        return levin_fail(error, LEVIN_INVALID, "%s has %d axes; the limit is %d.", file->path,
                          word[3], LEVIN_MAX_RANK);
    values->type = type_of(word[2]);
    values->rank = word[3];
    for (int32_t axis = 0; axis < values->rank; axis++) {
        LEVIN_TRY(read_word(file, word, error));
        values->shape[axis] = (int64_t)element_bits(word, 4, 1);
    }
    return array_validate_shape(values, error);
}

static levin_status read_array(data_source *source, idx_file *file, uint64_t file_size,
                               array *values, levin_error *error)
{
    LEVIN_TRY(read_header(file, values, error));
    if (gzdirect(file->stream))
        return array_map(values, source, 4 + 4 * (uint64_t)values->rank, error);
    if (values->size / DEFLATE_MAX_RATIO > file_size)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is truncated or damaged: %" PRIu64 " bytes cannot inflate to the "
                          "%" PRIu64 " that its header promises.",
                          file->path, file_size, values->size);
    return array_load(values, source, &(byte_reader){file, read_stream}, 0, error);
}

levin_status idx_read(data_source *source, array *values, levin_error *error)
{
    int descriptor = -1;
    uint64_t file_size = 0;
    LEVIN_TRY(file_open(values->path, &descriptor, &file_size, error));
    idx_file file = {values->path, gzdopen(descriptor, "rb")};
    if (!file.stream) {
        close(descriptor);
        return out_of_memory(error);
    }
    gzbuffer(file.stream, 1 << 16);
    const levin_status status = read_array(source, &file, file_size, values, error);
    gzclose_r(file.stream);
    return status;
}

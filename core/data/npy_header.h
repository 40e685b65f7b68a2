/* The start of a NumPy .npy file, for an array in row-major order and this machine's byte order. */
#ifndef LEVIN_CORE_NPY_HEADER_H
#define LEVIN_CORE_NPY_HEADER_H

#include "sdk/support/buffer.h"

#include <inttypes.h>

/* `text` is empty. `type` is such as "f4", and `rank` at most LEVIN_MAX_RANK + 2. */
static inline levin_status npy_header_write(buffer *text, const char *type, int32_t rank,
                                            const int64_t *shape, levin_error *error)
{
    /* NumPy pads its header to a multiple of 64 bytes. This one has room for any shape. */
    enum { PREFIX = 10, HEADER = 256 };
    const uint8_t version_and_size[] = {1, 0, HEADER - PREFIX, 0};
    LEVIN_TRY(buffer_printf(text, error, "\x93NUMPY"));
    LEVIN_TRY(buffer_append(text, version_and_size, sizeof version_and_size, error));
    LEVIN_TRY(buffer_printf(text, error, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                            __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<', type));
    for (int32_t axis = 0; axis < rank; axis++)
        LEVIN_TRY(buffer_printf(text, error, "%s%" PRId64 ",", axis ? " " : "", shape[axis]));
    return buffer_printf(text, error, "%-*s\n", HEADER - 1 - (int)text->size, ")}");
}

#endif

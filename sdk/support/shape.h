/* Formats tensor shapes for messages. */
#ifndef LEVIN_SUPPORT_SHAPE_H
#define LEVIN_SUPPORT_SHAPE_H

#include <inttypes.h>
#include <levin/types.h>

typedef struct shape_text {
    char text[LEVIN_MAX_RANK * 24 + 4];
} shape_text;

/* Returns the sizes in brackets, with `separator` (at most 4 bytes) between them. */
static inline shape_text shape_join(int32_t rank, const int64_t *shape, const char *separator)
{
    shape_text result = {"["};
    size_t length = 1;
    for (int32_t axis = 0; axis < rank && axis < LEVIN_MAX_RANK; axis++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                                   axis ? separator : "", shape[axis]);
    result.text[length] = ']';
    return result;
}

/* Returns "[2,3]". */
static inline shape_text shape_format(int32_t rank, const int64_t *shape)
{
    return shape_join(rank, shape, ",");
}

#endif

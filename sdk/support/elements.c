#include "sdk/support/elements.h"

#include <math.h>
#include <string.h>

static inline float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Converts a half without denormal intermediates, which the trainer's threads flush to zero. */
static inline float float_of_half(uint32_t half)
{
    const uint32_t exponent = half >> 10 & 0x1f, fraction = half & 0x3ff;
    float size;
    if (exponent == 0)
        size = (float)fraction * 0x1p-24F;
    else if (exponent == 0x1f)
        size = fraction ? NAN : INFINITY;
    else
        size = float_of_bits((exponent + 112) << 23 | fraction << 13);
    return half & 0x8000 ? -size : size;
}

static inline uint64_t load(const void *data, int size, int big_endian)
{
    if (big_endian || __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
        return element_bits(data, size, big_endian);
    uint64_t bits = 0;
    memcpy(&bits, data, (size_t)size);
    return bits;
}

__attribute__((always_inline)) static inline double decode(int kind, int size, int big_endian,
                                                           const void *data)
{
    const uint64_t bits = load(data, size, big_endian);
    const uint64_t sign = UINT64_C(1) << (8 * size - 1);
    double wide;
    switch (kind) {
    case ELEMENT_REAL:
        memcpy(&wide, &bits, sizeof wide);
        return size == 8   ? wide
               : size == 4 ? float_of_bits((uint32_t)bits)
                           : float_of_half((uint32_t)bits);
    case ELEMENT_BFLOAT:
        return float_of_bits((uint32_t)bits << 16);
    case ELEMENT_SIGNED:
        return (double)(int64_t)((bits ^ sign) - sign);
    case ELEMENT_BOOLEAN:
        return bits != 0;
    default:
        return (double)bits;
    }
}

double element_value(element_type type, const void *data)
{
    return decode(type.kind, type.size, type.big_endian, data);
}

/* Inlined once for each size, which turns the load into one instruction. */
__attribute__((always_inline)) static inline void
convert(element_type type, int size, const char *data, int64_t count, float *values)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)decode(type.kind, size, type.big_endian, data + i * size);
}

void elements_to_floats(element_type type, const void *data, int64_t count, float *values)
{
    if (element_is_float(type))
        memcpy(values, data, (size_t)count * sizeof *values);
    else if (type.kind == ELEMENT_BFLOAT && !type.big_endian) /* As most published weights are. */
        convert((element_type){.kind = ELEMENT_BFLOAT, .size = 2}, 2, data, count, values);
    else if (type.size == 1)
        convert(type, 1, data, count, values);
    else if (type.size == 2)
        convert(type, 2, data, count, values);
    else if (type.size == 4)
        convert(type, 4, data, count, values);
    else
        convert(type, 8, data, count, values);
}

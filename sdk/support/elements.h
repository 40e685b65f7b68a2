/* The element types of array files, and their conversion to float. Data may be unaligned. */
#ifndef LEVIN_SUPPORT_ELEMENTS_H
#define LEVIN_SUPPORT_ELEMENTS_H

#include <levin/types.h>
#include <stdint.h>

enum { ELEMENT_REAL = 1, ELEMENT_BFLOAT, ELEMENT_SIGNED, ELEMENT_UNSIGNED, ELEMENT_BOOLEAN };

typedef struct element_type {
    uint8_t kind;
    uint8_t size; /* 1, 2, 4 or 8 bytes; reals have 2 or more. */
    uint8_t big_endian;
} element_type;

/* The element type of a LEVIN_F32 or the like, in little-endian order. */
static inline element_type element_of(int32_t type)
{
    static const uint8_t kinds[] = {
        [LEVIN_F32] = ELEMENT_REAL,    [LEVIN_F64] = ELEMENT_REAL,   [LEVIN_I32] = ELEMENT_SIGNED,
        [LEVIN_U8] = ELEMENT_UNSIGNED, [LEVIN_I64] = ELEMENT_SIGNED, [LEVIN_BOOL] = ELEMENT_BOOLEAN,
        [LEVIN_BF16] = ELEMENT_BFLOAT};
    return (element_type){kinds[type], (uint8_t)levin_type_size(type), 0};
}

static inline int element_types_equal(element_type a, element_type b)
{
    return a.kind == b.kind && a.size == b.size && a.big_endian == b.big_endian;
}

static inline int element_is_real(element_type type)
{
    return type.kind == ELEMENT_REAL || type.kind == ELEMENT_BFLOAT;
}

/* Whether the type is this machine's `float`, and needs no conversion. */
static inline int element_is_float(element_type type)
{
    return type.kind == ELEMENT_REAL && type.size == 4 &&
           type.big_endian == (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
}

/* The bfloat16 that is nearest to the float with these bits, and for a half the even one. Rounding
 * a NaN could make it an infinity. */
static inline uint32_t element_round_to_bf16(uint32_t bits)
{
    const int is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    return is_nan ? 0x7fc0U : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
}

/* Loads an unsigned integer of up to 8 bytes. */
static inline uint64_t element_bits(const void *data, int size, int big_endian)
{
    const uint8_t *bytes = data;
    uint64_t bits = 0;
    for (int i = 0; i < size; i++)
        bits = bits << 8 | bytes[big_endian ? i : size - 1 - i];
    return bits;
}

/* Loads an integer or a boolean exactly. A uint64 past INT64_MAX comes out negative. */
static inline int64_t element_integer(element_type type, const void *data)
{
    const uint64_t bits = element_bits(data, type.size, type.big_endian);
    const uint64_t sign =
        type.kind == ELEMENT_SIGNED ? UINT64_C(1) << ((8U * type.size - 1) % 64) : 0;
    return type.kind == ELEMENT_BOOLEAN ? bits != 0 : (int64_t)((bits ^ sign) - sign);
}

double element_value(element_type type, const void *data);
/* A double that is too large for a float becomes an infinity. */
void elements_to_floats(element_type type, const void *data, int64_t count, float *values);

#endif

/* Initial weights and buffers. Every rank draws its own weights, so the normal distribution is made
 * from plain arithmetic: the C library's logarithm and sine may round differently from machine to
 * machine. */
#include "core/runtime/state.h"

#include <levin/random.h>
#include <math.h>
#include <string.h>

/* Keeps these draws apart from others that start from the same seed. */
#define INITIAL_WEIGHTS UINT64_C(0x696e697469616c)

/* For normal positive x, to about seven digits. */
static float logarithm(float x)
{
    /* x = 2^exponent * mantissa, with the mantissa between the roots of 1/2 and of 2. */
    const int32_t root_half = 0x3f3504f3;
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    const int32_t exponent = (bits - root_half) >> 23;
    bits = ((bits - root_half) & 0x7fffff) + root_half;
    float mantissa;
    memcpy(&mantissa, &bits, sizeof mantissa);

    const float t = (mantissa - 1) / (mantissa + 1), t2 = t * t;
    return (float)exponent * (float)M_LN2 + t * (2 + t2 * (2.F / 3 + t2 * (0.4F + t2 * (2.F / 7))));
}

/* Box and Muller's pair. The angle is drawn within an eighth of a turn of 0, where short series are
 * exact enough, and two more bits spread it around the circle. */
static void draw_normal_pair(uint64_t bits, float deviation, float pair[2])
{
    const float uniform = (float)((int64_t)(bits >> 32) + 1) * 0x1p-32F;
    const float sign = 1 - (float)(int32_t)(bits & 2);
    const float radius = sign * deviation * sqrtf(-2 * logarithm(uniform));
    const float x = ((float)(int32_t)(bits >> 8 & 0xffffff) * 0x1p-24F - 0.5F) * (float)M_PI_2;
    const float x2 = x * x;
    pair[bits & 1] = radius * x * (1 + x2 * (-1.F / 6 + x2 * (1.F / 120 + x2 * (-1.F / 5040))));
    pair[~bits & 1] = radius * (1 + x2 * (-0.5F + x2 * (1.F / 24 + x2 * (-1.F / 720))));
}

static void draw(const model_parameter *parameter, uint64_t key, float *values)
{
    const float scale = (float)parameter->spec.init_scale;
    const uint64_t count = (uint64_t)parameter->count;
    switch (parameter->spec.init) {
    case LEVIN_INIT_UNIFORM:
        for (uint64_t i = 0; i < count; i++)
            values[i] = (2 * levin_random_uniform(key, i) - 1) * scale;
        break;
    case LEVIN_INIT_NORMAL:
        /* An odd count spills one value into the padding. */
        for (uint64_t i = 0; i < count; i += 2)
            draw_normal_pair(levin_random(key, i), scale, values + i);
        break;
    default:
        for (uint64_t i = 0; i < count; i++)
            values[i] = scale;
    }
}

static levin_status ask_model(const network *self, const char *name, void *values,
                              levin_error *error)
{
    const levin_model *model = self->model->table;
    return model->initial_values(self->model->self, name, values, error);
}

levin_status network_initialise_parameter(const network *self, uint32_t index, uint64_t seed,
                                          float *values, levin_error *error)
{
    const model_parameter *parameter = &self->source.spec.parameters[index];
    if (parameter->spec.init == LEVIN_INIT_FROM_MODEL)
        LEVIN_TRY(ask_model(self, parameter->spec.name, values, error));
    else
        draw(parameter, levin_random(levin_random(seed, INITIAL_WEIGHTS), index), values);
    memset(values + parameter->count, 0, (size_t)(-parameter->count & 15) * sizeof *values);
    return LEVIN_OK;
}

levin_status network_initialise(const network *self, uint32_t group, uint64_t seed, float *values,
                                levin_error *error)
{
    const model_spec *spec = &self->source.spec;
    for (uint32_t i = spec->first_members[group]; i < spec->first_members[group + 1]; i++)
        LEVIN_TRY(network_initialise_parameter(self, spec->members[i], seed,
                                               values + spec->parameters[spec->members[i]].offset,
                                               error));
    return LEVIN_OK;
}

levin_status network_initialise_buffer(const network *self, uint32_t index, void *values,
                                       levin_error *error)
{
    const model_buffer *stored = &self->source.spec.buffers[index];
    const int32_t type = stored->shape.type;
    if (stored->flags & LEVIN_BUFFER_FROM_MODEL)
        return ask_model(self, stored->name, values, error);
    /* Memory is little-endian, so a narrow integer is the start of a wide one, and a bf16 the end
     * of a float. */
    const float real = (float)stored->fill;
    const int64_t integer = type == LEVIN_BOOL ? stored->fill != 0 : llround(stored->fill);
    const size_t size = (size_t)levin_type_size(type);
    const void *element = type == LEVIN_F32 || type == LEVIN_BF16
                              ? (const char *)&real + sizeof real - size
                              : (const char *)&integer;
    for (int64_t i = 0; i < stored->count; i++)
        memcpy((char *)values + (size_t)i * size, element, size);
    return LEVIN_OK;
}

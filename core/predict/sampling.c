#include "core/predict/sampling.h"

#include "core/predict/inference.h"

#include <levin/random.h>
#include <math.h>
#include <string.h>

/* An integer that is ordered as the floats are. */
static uint32_t order_of(float value)
{
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? 0U - bits : bits | 1U << 31;
}

/* Keeps the fewest highest values, with their ties, whose number or sum reaches `wanted`, and
 * replaces the others. It finds the lowest one kept a byte at a time, which needs no sorting. */
static void keep_highest(float *values, int64_t count, double wanted, bool by_sum,
                         float replacement)
{
    uint32_t lowest = 0;
    double above = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        double totals[256] = {0};
        for (int64_t i = 0; i < count; i++) {
            const uint32_t byte = (order_of(values[i]) ^ lowest) >> shift;
            if (byte < 256) /* Its higher bytes are those found so far. */
                totals[byte] += by_sum ? values[i] : 1;
        }
        uint32_t byte = 255;
        for (; byte > 0 && above + totals[byte] < wanted; byte--)
            above += totals[byte];
        lowest |= byte << shift;
    }
    for (int64_t i = 0; i < count; i++)
        values[i] = order_of(values[i]) >= lowest ? values[i] : replacement;
}

int32_t sample_token(const run_config *config, float *scores, int64_t count, uint64_t position)
{
    const int32_t best = (int32_t)argmax(scores, count);
    if (config->temperature == 0)
        return best;
    if (config->top_k > 0 && config->top_k < count)
        keep_highest(scores, count, (double)config->top_k, false, -INFINITY);
    softmax(scores, count, config->temperature);
    double left = levin_random_uniform(levin_random((uint64_t)config->seed, SEED_STEP), position);
    if (config->top_p < 1) {
        keep_highest(scores, count, config->top_p, true, 0);
        double kept = 0;
        for (int64_t i = 0; i < count; i++)
            kept += scores[i];
        left *= kept;
    }
    for (int32_t i = 0; i < count; i++) {
        left -= scores[i];
        if (left < 0)
            return i;
    }
    return best; /* Rounding left the sum a little short of one. */
}

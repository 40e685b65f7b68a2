#include "core/data/sampler.h"

#include <levin/random.h>

enum { ROUNDS = 8, LEAST_HALF_BITS = 3 };

/* A Feistel network permutes the numbers of 2h bits. Applying it again until the value falls below
 * `count` permutes those, in fewer than four tries on average for all but tiny counts. */
int64_t sampler_permute(uint64_t key, int64_t count, int64_t position)
{
    int half = LEAST_HALF_BITS;
    while ((uint64_t)(count - 1) >> half >> half)
        half++;
    const uint64_t mask = (UINT64_C(1) << half) - 1;
    uint64_t value = (uint64_t)position;
    do {
        uint64_t left = value >> half;
        uint64_t right = value & mask;
        for (uint64_t round = 0; round < ROUNDS; round++) {
            const uint64_t mixed = left ^ (levin_random(key, right * ROUNDS + round) & mask);
            left = right;
            right = mixed;
        }
        value = left << half | right;
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

int batch_sampler_next(batch_sampler *self, micro_batch *next)
{
    if (self->next >= self->end)
        return 0;
    const batching *batch = &self->batching;
    const int64_t samples = min_i64(batch->global, self->end - self->next);
    const int64_t granule = batch->coupled ? batch->micro : 1;
    const int64_t each = divide_up(samples, granule) / batch->world_size;
    const int64_t extra = divide_up(samples, granule) % batch->world_size;
    const int64_t begin = (batch->rank * each + min_i64(batch->rank, extra)) * granule;
    const int64_t end = min_i64(samples, begin + (each + (batch->rank < extra)) * granule);

    next->first = min_i64(end, begin + self->index * batch->micro);
    next->position = self->next + next->first;
    next->count = min_i64(batch->micro, end - next->first);
    next->step_samples = samples;
    next->index = self->index;
    next->per_step = (uint32_t)divide_up((each + (extra > 0)) * granule, batch->micro);
    if (++self->index == next->per_step) {
        self->index = 0;
        self->next += samples;
    }
    return 1;
}

int64_t sampler_bucket(int64_t length)
{
    int64_t power = 8;
    while (power + power / 2 < length)
        power *= 2;
    return power >= length ? power : power + power / 2;
}

#include "core/data/sampler.h"

#include <criterion/criterion.h>
#include <levin/random.h>
#include <stdlib.h>

static int64_t draw(uint64_t trial, uint64_t which, int64_t most)
{
    return 1 + (int64_t)(levin_random(trial, which) % (uint64_t)most);
}

Test(sampler, an_order_holds_each_sample_once)
{
    static const int64_t counts[] = {1, 2, 3, 63, 64, 65, 97, 1024, 4097, 60000};
    for (size_t c = 0; c < sizeof counts / sizeof *counts; c++) {
        char *seen = calloc((size_t)counts[c], 1);
        int64_t distinct = 0;
        for (int64_t place = 0; seen && place < counts[c]; place++) {
            const int64_t index = sampler_permute(c, counts[c], place);
            distinct += index >= 0 && index < counts[c] && !seen[index]++;
        }
        free(seen);
        cr_assert_eq(distinct, counts[c]);
    }
}

Test(sampler, an_order_of_more_than_32_bits_stays_in_range)
{
    const int64_t count = (INT64_C(1) << 41) + 12345;
    int64_t high = 0;
    for (int64_t place = 0; place < 1000; place++) {
        const int64_t index = sampler_permute(7, count, count - 1 - place);
        cr_assert(index >= 0 && index < count);
        high += index >= count / 2;
    }
    cr_assert(high > 420 && high < 580);
}

Test(sampler, every_sample_is_as_likely_in_every_place)
{
    enum { COUNT = 7, KEYS = 14000 };
    int counts[COUNT * COUNT] = {0};
    for (uint64_t key = 0; key < KEYS; key++)
        for (int64_t place = 0; place < COUNT; place++)
            counts[place * COUNT + sampler_permute(key, COUNT, place)]++;
    double chi_square = 0;
    const double expected = (double)KEYS / COUNT;
    for (int cell = 0; cell < COUNT * COUNT; cell++) {
        const double off = counts[cell] - expected;
        chi_square += off * off / expected;
    }
    /* 7/6 of the 99.9th percentile of 36 degrees of freedom, as rows and columns are both fixed. */
    cr_assert_lt(chi_square, 79.3);
}

/* Rank after rank, the micro-batches of a step must be exactly that step's positions, in order. */
static void check_step(batch_sampler *walks, int32_t ranks, int64_t first, int64_t samples)
{
    int64_t next = first;
    uint32_t passes = 0;
    for (int32_t rank = 0; rank < ranks; rank++) {
        const int64_t start = next;
        micro_batch got = {0};
        do {
            cr_assert(batch_sampler_next(&walks[rank], &got));
            cr_assert(got.position == next && got.first == next - first);
            cr_assert(got.count <= walks[rank].batching.micro && got.step_samples == samples);
            next += got.count;
        } while (got.index + 1 < got.per_step);
        passes = rank == 0 ? got.per_step : passes;
        cr_assert_eq(got.per_step, passes);
        cr_assert(llabs((next - start) * ranks - samples) < ranks);
    }
    cr_assert_eq(next, first + samples);
}

Test(sampler, ranks_share_each_step_without_padding_or_dropping)
{
    for (uint64_t trial = 0; trial < 200; trial++) {
        batch_sampler walks[9];
        const int32_t ranks = (int32_t)draw(trial, 0, 9);
        const int64_t global = draw(trial, 1, 40);
        const int64_t end = draw(trial, 2, 100);
        const int64_t start = draw(trial, 3, end) - 1;
        for (int32_t rank = 0; rank < ranks; rank++)
            walks[rank] = (batch_sampler){{global, draw(trial, 4, 12), rank, ranks}, start, end};
        for (int64_t first = start; first < end; first += global)
            check_step(walks, ranks, first, min_i64(global, end - first));
        micro_batch none;
        for (int32_t rank = 0; rank < ranks; rank++)
            cr_assert_not(batch_sampler_next(&walks[rank], &none));
    }
}

/* Counts one rank's micro-batches of a step, which must follow `*next` and be whole. */
static int64_t take_whole(batch_sampler *walk, int64_t *next, int64_t step_end, uint32_t *per_step)
{
    int64_t taken = 0;
    micro_batch got = {0};
    do {
        cr_assert(batch_sampler_next(walk, &got));
        if (got.count > 0)
            cr_assert(got.position == *next &&
                      got.count == min_i64(walk->batching.micro, step_end - *next));
        cr_assert_eq(got.position - got.first + got.step_samples, step_end);
        *next += got.count;
        taken += got.count > 0;
    } while (got.index + 1 < got.per_step);
    *per_step = got.per_step;
    return taken;
}

Test(sampler, coupled_samples_get_the_same_micro_batches_on_any_number_of_ranks)
{
    for (uint64_t trial = 0; trial < 200; trial++) {
        batch_sampler walks[9];
        const int32_t ranks = (int32_t)draw(trial, 0, 9);
        const int64_t global = draw(trial, 1, 40), end = draw(trial, 2, 100);
        const int64_t micro = draw(trial, 3, 12);
        for (int32_t rank = 0; rank < ranks; rank++)
            walks[rank] = (batch_sampler){{global, micro, rank, ranks, true}, 0, end};
        for (int64_t next = 0; next < end;) {
            const int64_t step_end = min_i64(end, next + global);
            const int64_t most = divide_up(divide_up(step_end - next, micro), ranks);
            for (int32_t rank = 0; rank < ranks; rank++) {
                uint32_t per_step = 0;
                const int64_t taken = take_whole(&walks[rank], &next, step_end, &per_step);
                cr_assert(per_step == most && taken >= most - 1);
            }
            cr_assert_eq(next, step_end);
        }
    }
}

Test(sampler, buckets_are_few_and_pad_by_less_than_half)
{
    int sizes = 0;
    for (int64_t length = 1, last = 0; length <= 4096; length++) {
        const int64_t bucket = sampler_bucket(length);
        cr_assert(bucket >= length && bucket >= last && (bucket == 8 || 2 * bucket < 3 * length));
        sizes += bucket != last;
        last = bucket;
    }
    cr_assert_eq(sizes, 19);
}

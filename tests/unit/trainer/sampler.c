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

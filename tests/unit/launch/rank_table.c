#include "core/launch/rendezvous/rank_table.h"

#include <criterion/criterion.h>
#include <string.h>

static rank_state ranks[12];
static rank_table all = {ranks, LEVIN_COUNT(ranks), 10};
static levin_error result;

static void join(void)
{
    for (size_t rank = 0; rank < LEVIN_COUNT(ranks); rank++)
        ranks[rank] = (rank_state){
            .state = RANK_JOINED, .last_heard = 100, .collectives = 7, .fingerprint = NULL};
}

static void fail(int rank, levin_status status, char *words, double when)
{
    ranks[rank].state = RANK_FAILED;
    ranks[rank].status = status;
    ranks[rank].message = words;
    ranks[rank].ended_at = when;
}

#define assert_says(text) cr_assert(strstr(result.message, text), "%s", result.message)

TestSuite(rank_table_results, .init = join);

Test(rank_table_results, list_the_absent_in_ranges)
{
    static const int absent[] = {1, 3, 4, 7, 8, 9, 11};
    for (size_t i = 0; i < LEVIN_COUNT(absent); i++)
        ranks[absent[i]].state = RANK_ABSENT;
    cr_assert_eq(rank_table_report_missing(&all, &result), LEVIN_TIMEOUT);
    assert_says("ranks 1, 3, 4, 7-9, 11 did not arrive");
}

Test(rank_table_results, prefer_a_fault_to_the_broken_connections_that_came_first)
{
    fail(0, LEVIN_ABORTED, "connection reset.", 1);
    fail(5, LEVIN_FAILED, "later.", 3);
    fail(4, LEVIN_INVALID, "bad label.", 2);
    cr_assert_eq(rank_table_find_root_cause(&all, 100, &result), LEVIN_INVALID);
    cr_assert_str_eq(result.message, "rank 4: bad label.");
    fail(6, LEVIN_INVALID, "bad label.", 4);
    cr_assert_eq(rank_table_find_root_cause(&all, 100, &result), LEVIN_INVALID);
    cr_assert_str_eq(result.message, "bad label.");
}

Test(rank_table_results, blame_a_timeout_on_the_silent_and_else_on_those_behind)
{
    fail(0, LEVIN_TIMEOUT, "waited.", 100);
    ranks[8].collectives = 6;
    cr_assert_eq(rank_table_find_root_cause(&all, 100, &result), LEVIN_TIMEOUT);
    assert_says("rank 8 stalled");
    ranks[2].last_heard = 91;
    cr_assert_eq(rank_table_find_root_cause(&all, 100, &result), LEVIN_TIMEOUT);
    assert_says("rank 2 stalled");
}

Test(rank_table_results, name_each_difference_between_ranks)
{
    for (size_t rank = 0; rank < LEVIN_COUNT(ranks); rank++)
        ranks[rank].fingerprint = "seed=1\nseeds=2\nlr=3\n";
    ranks[1].fingerprint = "lr=3\nseed=1\nseeds=2";
    cr_assert_eq(rank_table_compare(&all, &result), LEVIN_OK);
    ranks[9].fingerprint = "seeds=2\nseed=10\nclip=4\n";
    cr_assert_eq(rank_table_compare(&all, &result), LEVIN_INVALID);
    assert_says("rank 9 has seed=10, but rank 0 has seed=1; rank 9 has no lr, but rank 0 has lr=3; "
                "rank 9 has clip=4, but rank 0 has no clip.");
}

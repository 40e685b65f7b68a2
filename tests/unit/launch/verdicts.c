#include "core/launch/rendezvous/rank_table.h"

#include <criterion/criterion.h>
#include <string.h>

static seat seats[12];
static roster all = {seats, LEVIN_COUNT(seats), 10};
static levin_error verdict;

static void arrive(void)
{
    for (size_t rank = 0; rank < LEVIN_COUNT(seats); rank++)
        seats[rank] = (seat){.state = SEAT_ARRIVED, .heard = 100, .exchanges = 7, .facts = NULL};
}

static void fail(int rank, levin_status status, char *words, double when)
{
    seats[rank].state = SEAT_FAILED;
    seats[rank].status = status;
    seats[rank].last_words = words;
    seats[rank].ended = when;
}

#define assert_says(text) cr_assert(strstr(verdict.message, text), "%s", verdict.message)

TestSuite(verdicts, .init = arrive);

Test(verdicts, list_the_absent_in_ranges)
{
    static const int absent[] = {1, 3, 4, 7, 8, 9, 11};
    for (size_t i = 0; i < LEVIN_COUNT(absent); i++)
        seats[absent[i]].state = SEAT_EMPTY;
    cr_assert_eq(roster_absence(&all, &verdict), LEVIN_TIMEOUT);
    assert_says("ranks 1, 3, 4, 7-9, 11 did not arrive");
}

Test(verdicts, prefer_a_fault_to_the_broken_connections_that_came_first)
{
    fail(0, LEVIN_ABORTED, "connection reset.", 1);
    fail(5, LEVIN_FAILED, "later.", 3);
    fail(4, LEVIN_INVALID, "bad label.", 2);
    cr_assert_eq(roster_fault(&all, 100, &verdict), LEVIN_INVALID);
    cr_assert_str_eq(verdict.message, "rank 4: bad label.");
    fail(6, LEVIN_INVALID, "bad label.", 4);
    cr_assert_eq(roster_fault(&all, 100, &verdict), LEVIN_INVALID);
    cr_assert_str_eq(verdict.message, "bad label.");
}

Test(verdicts, blame_a_timeout_on_the_silent_and_else_on_those_behind)
{
    fail(0, LEVIN_TIMEOUT, "waited.", 100);
    seats[8].exchanges = 6;
    cr_assert_eq(roster_fault(&all, 100, &verdict), LEVIN_TIMEOUT);
    assert_says("rank 8 stalled");
    seats[2].heard = 91;
    cr_assert_eq(roster_fault(&all, 100, &verdict), LEVIN_TIMEOUT);
    assert_says("rank 2 stalled");
}

Test(verdicts, name_each_difference_between_ranks)
{
    for (size_t rank = 0; rank < LEVIN_COUNT(seats); rank++)
        seats[rank].facts = "seed=1\nseeds=2\nlr=3\n";
    seats[1].facts = "lr=3\nseed=1\nseeds=2";
    cr_assert_eq(roster_compare(&all, &verdict), LEVIN_OK);
    seats[9].facts = "seeds=2\nseed=10\nclip=4\n";
    cr_assert_eq(roster_compare(&all, &verdict), LEVIN_INVALID);
    assert_says("rank 9 has seed=10, but rank 0 has seed=1; rank 9 has no lr, but rank 0 has lr=3; "
                "rank 9 has clip=4, but rank 0 has no clip.");
}

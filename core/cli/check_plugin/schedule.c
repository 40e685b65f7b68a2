/* A schedule must have a usable rate for every position, whenever it is asked. */
#include "core/cli/check_plugin/check.h"

#include <inttypes.h>
#include <levin/schedule.h>
#include <math.h>

enum { LONGEST = 12, POSITIONS = 3 * LONGEST };

static levin_schedule_point evaluate(const instance *schedule, int64_t position, int64_t length)
{
    levin_schedule_point point = {sizeof point, position, length, 0.1, 0.1, NAN};
    ((const levin_schedule *)schedule->table)->evaluate(schedule->self, &point);
    return point;
}

static levin_status gives_usable_values(check_env *self, levin_error *error)
{
    instance *schedule = NULL;
    LEVIN_TRY(check_create(self, &schedule, error));
    const levin_schedule *table = schedule->table;
    const bool sets_momentum =
        table->flags && table->flags(schedule->self) & LEVIN_SCHEDULE_SETS_MOMENTUM;
    for (int64_t length = 0; length <= LONGEST; length++)
        for (int64_t position = 0; position < POSITIONS; position++) {
            const levin_schedule_point point = evaluate(schedule, position, length);
            EXPECT(isfinite(point.rate) && point.rate >= 0,
                   "the rate is %g at position %" PRId64 " of %" PRId64
                   ". A length may be 0, and a run may go beyond it.",
                   point.rate, position, length);
            EXPECT(!sets_momentum || (point.momentum >= 0 && point.momentum < 1),
                   "the momentum is %g at position %" PRId64 " of %" PRId64 ".", point.momentum,
                   position, length);
        }
    return LEVIN_OK;
}

static levin_status keeps_no_count(check_env *self, levin_error *error)
{
    instance *schedule = NULL;
    double rates[POSITIONS];
    LEVIN_TRY(check_create(self, &schedule, error));
    for (int64_t position = 0; position < POSITIONS; position++)
        rates[position] = evaluate(schedule, position, LONGEST).rate;
    for (int64_t position = POSITIONS; position-- > 0;) {
        const double again = evaluate(schedule, position, LONGEST).rate;
        EXPECT(again == rates[position],
               "position %" PRId64 " has the rate %g, and then %g. Change state only in `event`.",
               position, rates[position], again);
    }
    return LEVIN_OK;
}

const check schedule_checks[] = {
    {"gives a usable rate at any position and length", gives_usable_values},
    {"gives the same rate each time that it is asked", keeps_no_count},
    {"resumes bit for bit on two ranks", check_resumes,
     "--strategy=ddp --devices=2 --lr-scheduler.total-steps=7 --val-check-interval=1 " SMALL_MLP},
    {0},
};

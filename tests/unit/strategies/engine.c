/* Drives the engine through steps of a toy model in whole numbers, whose result is exact. */
#include "plugins/strategies/common/engine.h"
#include "tests/unit/strategies/network.h"

#include <criterion/criterion.h>
#include <levin/random.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_UNITS = 7, MAX_FLOATS = 96, STEPS = 3 };

TestSuite(engine, .timeout = 60);

typedef struct scenario {
    int32_t ranks;
    uint32_t flags, passes, unit_count;
    sharding wanted;
    levin_unit units[MAX_UNITS];
    uint8_t rounded[MAX_UNITS];
} scenario;

typedef struct runner {
    levin_workload workload; /* The first member, so that a pointer to it is one to the runner. */
    const scenario *scenario;
    fake_rank *me;
    engine *engine;
    float expected[2][MAX_UNITS][MAX_FLOATS]; /* Weights, and the optimizer's one state. */
    levin_visit visits[MAX_UNITS];
    /* In the last step: exchanges under way while each unit computed, and all that were started. */
    uint64_t in_flight[LEVIN_VISIT_BACKWARD + 1][MAX_UNITS], step_exchanges;
    levin_status status;
    levin_error error;
} runner;

static float gradient_of(float weight, int32_t rank, uint32_t pass, int64_t index)
{
    return (float)(((int64_t)weight + rank * 3 + pass * 5 + index) % 7);
}

/* To 8 significant bits, and halves to even. */
static float round_to_bf16(float value)
{
    int exponent;
    const float fraction = frexpf(value, &exponent);
    return ldexpf((fraction * 256 + 0x1.8p23F - 0x1.8p23F) / 256, exponent);
}

static uint16_t upper_half(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(bits >> 16);
}

static levin_status update(const levin_workload *workload, int32_t holding,
                           const levin_slice *slices, uint32_t count, levin_error *error)
{
    const runner *self = (const runner *)workload;
    (void)holding;
    (void)error;
    for (const levin_slice *slice = slices; slice < slices + count; slice++)
        for (int64_t i = 0; i < slice->count; i++) {
            slice->states[0][i] += slice->gradients[i];
            slice->weights[i] += slice->states[0][i];
            if (workload->rounded[slice->unit])
                engine_rounded_weights(self->engine, slice)[i] =
                    upper_half(round_to_bf16(slice->weights[i]));
        }
    return LEVIN_OK;
}

static void update_expected(runner *self)
{
    const scenario *plan = self->scenario;
    for (uint32_t unit = 0; unit < plan->unit_count; unit++)
        for (int64_t i = 0; plan->units[unit].trainable && i < plan->units[unit].count; i++) {
            float *weight = &self->expected[0][unit][i], *state = &self->expected[1][unit][i];
            for (int32_t rank = 0; rank < plan->ranks; rank++)
                for (uint32_t pass = 0; pass < plan->passes; pass++)
                    *state += gradient_of(*weight, rank, pass, i);
            *weight += *state;
        }
}

static levin_status compare(const runner *self, uint32_t unit, uint32_t plane, const float *actual,
                            levin_error *error)
{
    for (int64_t i = 0; i < self->scenario->units[unit].count; i++)
        if (actual[i] != self->expected[plane][unit][i])
            return levin_fail(error, LEVIN_FAILED, "unit %u, plane %u, float %d is %g, not %g",
                              unit, plane, (int)i, actual[i], self->expected[plane][unit][i]);
    return LEVIN_OK;
}

static levin_status compare_rounded(const runner *self, uint32_t unit, levin_error *error)
{
    const uint16_t *actual = (const uint16_t *)self->visits[unit].weights;
    for (int64_t i = 0; i < self->scenario->units[unit].count; i++)
        if (actual[i] != upper_half(round_to_bf16(self->expected[0][unit][i])))
            return levin_fail(error, LEVIN_FAILED, "unit %u, bf16 weight %d is wrong", unit,
                              (int)i);
    return LEVIN_OK;
}

static levin_status enter(runner *self, uint32_t unit, int32_t direction, uint32_t pass,
                          levin_error *error)
{
    self->visits[unit] =
        (levin_visit){sizeof(levin_visit), unit, direction, pass, self->scenario->passes};
    return engine_enter(self->engine, &self->visits[unit], error);
}

/* Uses a unit's weights and those of the units that are tied to it or beyond. */
static levin_status compute(runner *self, uint32_t unit, int32_t direction, levin_error *error)
{
    self->in_flight[direction][unit] = self->me->started - self->me->finished;
    for (uint32_t used = 0; used <= unit; used++)
        if (self->scenario->units[used].last_user >= unit)
            LEVIN_TRY(self->scenario->rounded[used]
                          ? compare_rounded(self, used, error)
                          : compare(self, used, 0, self->visits[used].weights, error));
    return LEVIN_OK;
}

static levin_status forward(runner *self, int32_t direction, uint32_t pass, levin_error *error)
{
    for (uint32_t unit = 0; unit < self->scenario->unit_count; unit++) {
        LEVIN_TRY(enter(self, unit, direction, pass, error));
        LEVIN_TRY(compute(self, unit, direction, error));
        for (uint32_t done = 0; done <= unit; done++)
            if (self->scenario->units[done].last_user == unit)
                LEVIN_TRY(engine_leave(self->engine, &self->visits[done], error));
    }
    return LEVIN_OK;
}

static levin_status backward(runner *self, uint32_t pass, levin_error *error)
{
    const levin_unit *units = self->scenario->units;
    for (uint32_t unit = self->scenario->unit_count; unit-- > 0;) {
        for (uint32_t needed = unit + 1; needed-- > 0;)
            if (units[needed].last_user == unit)
                LEVIN_TRY(enter(self, needed, LEVIN_VISIT_BACKWARD, pass, error));
        LEVIN_TRY(compute(self, unit, LEVIN_VISIT_BACKWARD, error));
        const levin_visit *visit = &self->visits[unit];
        for (int64_t i = 0; units[unit].trainable && i < units[unit].count; i++)
            visit->gradients[i] =
                (visit->accumulate ? visit->gradients[i] : 0) +
                gradient_of(self->expected[0][unit][i], self->me->group.rank, pass, i);
        LEVIN_TRY(engine_leave(self->engine, visit, error));
    }
    return LEVIN_OK;
}

static levin_status take_step(runner *self, levin_error *error)
{
    const uint64_t before = self->me->started;
    for (uint32_t pass = 0; pass < self->scenario->passes; pass++) {
        LEVIN_TRY(forward(self, LEVIN_VISIT_FORWARD, pass, error));
        LEVIN_TRY(backward(self, pass, error));
    }
    LEVIN_TRY(engine_step(self->engine, error));
    self->step_exchanges = self->me->started - before;
    update_expected(self);
    return LEVIN_OK;
}

static levin_status write_all(runner *self, int salt, levin_error *error)
{
    for (uint32_t unit = 0; unit < self->scenario->unit_count; unit++)
        for (uint32_t plane = 0; plane < 2; plane++) {
            const int kept = plane == 0 || self->scenario->units[unit].trainable;
            for (int i = 0; i < MAX_FLOATS; i++)
                self->expected[plane][unit][i] =
                    (float)(kept * (salt + i + 100 * (int)(unit + plane)));
            LEVIN_TRY(engine_write(self->engine, unit, plane, self->expected[plane][unit], error));
        }
    return LEVIN_OK;
}

static levin_status read_all(runner *self, levin_error *error)
{
    float values[MAX_FLOATS];
    for (uint32_t unit = 0; unit < self->scenario->unit_count; unit++)
        for (uint32_t plane = 0; plane < 2; plane++) {
            LEVIN_TRY(engine_read(self->engine, unit, plane, values, error));
            LEVIN_TRY(compare(self, unit, plane, values, error));
        }
    return LEVIN_OK;
}

static levin_status train(runner *self, levin_error *error)
{
    const uint64_t planned = engine_memory(self->engine, &self->workload);
    LEVIN_TRY(engine_setup(self->engine, &self->workload, error));
    LEVIN_TRY(write_all(self, 0, error));
    LEVIN_TRY(forward(self, LEVIN_VISIT_EVALUATE, 0, error));
    /* Weights that were gathered before this must not be used after it. */
    LEVIN_TRY(write_all(self, 1, error));
    for (int step = 0; step < STEPS; step++) {
        LEVIN_TRY(take_step(self, error));
        if (step == 1)
            LEVIN_TRY(forward(self, LEVIN_VISIT_EVALUATE, 0, error));
    }
    LEVIN_TRY(read_all(self, error));
    if (self->me->allocated != planned)
        return levin_fail(error, LEVIN_FAILED, "the engine allocated other than it planned");
    return LEVIN_OK;
}

static void *run_rank(void *opaque)
{
    runner *self = opaque;
    self->status = train(self, &self->error);
    /* The other ranks may now wait for ever, so say why at once. */
    if (self->status != LEVIN_OK)
        (void)fprintf(stderr, "rank %d: %s\n", self->me->group.rank, self->error.message);
    return NULL;
}

/* Runs all ranks, and returns what rank 0 saw. */
static runner run(const scenario *plan)
{
    fake_network *network = fake_network_create(plan->ranks, plan->flags);
    runner runners[MAX_RANKS] = {0};
    pthread_t threads[MAX_RANKS];
    for (int32_t rank = 0; rank < plan->ranks; rank++) {
        runner *each = &runners[rank];
        each->scenario = plan;
        each->me = &network->ranks[rank];
        each->workload = (levin_workload){sizeof(levin_workload),
                                          plan->unit_count,
                                          plan->units,
                                          1,
                                          1,
                                          plan->ranks,
                                          plan->flags,
                                          &each->me->device,
                                          &each->me->group,
                                          update,
                                          plan->rounded};
        each->engine = calloc(1, sizeof(engine));
        each->engine->wanted = plan->wanted;
        cr_assert_eq(pthread_create(&threads[rank], NULL, run_rank, each), 0);
    }
    for (int32_t rank = 0; rank < plan->ranks; rank++) {
        pthread_join(threads[rank], NULL);
        cr_assert_eq(runners[rank].status, LEVIN_OK, "%s", runners[rank].error.message);
    }
    for (int32_t rank = 0; rank < plan->ranks; rank++)
        engine_destroy(runners[rank].engine);
    fake_network_destroy(network);
    return runners[0];
}

static uint32_t draw(uint64_t seed, uint64_t *draws, uint32_t choices)
{
    return (uint32_t)(levin_random(seed, (*draws)++) % choices);
}

Test(engine, any_layout_of_tied_frozen_rounded_and_empty_units_trains_exactly)
{
    static const int64_t bucket_sizes[] = {BUCKET_AUTOMATIC, 0, 300, 700};
    for (uint64_t seed = 0; seed < 600; seed++) {
        uint64_t draws = 0;
        scenario plan = {0};
        plan.ranks = 1 + (int32_t)draw(seed, &draws, MAX_RANKS);
        plan.flags = draw(seed, &draws, 3) ? 0 : LEVIN_COLLECTIVE_LOCAL;
        plan.passes = 1 + draw(seed, &draws, 3);
        plan.unit_count = 1 + draw(seed, &draws, MAX_UNITS);
        plan.wanted = (sharding){(int32_t)(seed % 4), bucket_sizes[draw(seed, &draws, 4)]};
        for (uint32_t index = 0; index < plan.unit_count; index++) {
            levin_unit *unit = &plan.units[index];
            unit->count = 16 * draw(seed, &draws, MAX_FLOATS / 16 + 1);
            unit->trainable = draw(seed, &draws, 5) > 0;
            unit->last_user = index;
            if (draw(seed, &draws, 4) == 0)
                unit->last_user += draw(seed, &draws, plan.unit_count - index);
        }
        for (uint32_t index = 0; index < plan.unit_count; index++)
            plan.rounded[index] = seed % 8 >= 4 && draw(seed, &draws, 3) > 0;
        run(&plan);
    }
}

static scenario four_layers(int32_t stage, uint32_t flags, int64_t bucket_bytes)
{
    scenario plan = {2, flags, 1, 4, {stage, bucket_bytes}};
    for (uint32_t index = 0; index < plan.unit_count; index++)
        plan.units[index] = (levin_unit){"layer", 64, index, 1};
    return plan;
}

Test(engine, gradient_reduction_overlaps_the_backward_pass)
{
    for (int32_t stage = SHARD_NOTHING; stage <= SHARD_GRADIENTS; stage++) {
        const scenario plan = four_layers(stage, 0, 0);
        const runner seen = run(&plan);
        for (uint32_t unit = 0; unit < 3; unit++)
            cr_expect_gt(seen.in_flight[LEVIN_VISIT_BACKWARD][unit], 0, "stage %d", stage);
    }
}

Test(engine, the_next_unit_is_gathered_while_this_one_computes)
{
    const scenario plan = four_layers(SHARD_WEIGHTS, 0, BUCKET_AUTOMATIC);
    const runner seen = run(&plan);
    for (uint32_t unit = 0; unit < 3; unit++)
        cr_expect_eq(seen.in_flight[LEVIN_VISIT_FORWARD][unit], 1);
    /* Unit 3's gradients and unit 1's weights. */
    cr_expect_eq(seen.in_flight[LEVIN_VISIT_BACKWARD][2], 2);
}

Test(engine, replicas_on_one_machine_make_two_exchanges_in_a_step)
{
    scenario plan = four_layers(SHARD_NOTHING, LEVIN_COLLECTIVE_LOCAL, BUCKET_AUTOMATIC);
    plan.passes = 3;
    cr_expect_eq(run(&plan).step_exchanges, 2);
}

Test(engine, frozen_units_are_not_exchanged)
{
    scenario plan = four_layers(SHARD_NOTHING, 0, 0);
    plan.units[0].trainable = plan.units[2].trainable = 0;
    cr_expect_eq(run(&plan).step_exchanges, 2);
}

Test(engine, state_per_rank_is_as_in_the_zero_paper)
{
    enum { UNITS = 1000, FLOATS = 1 << 20, RANKS = 4 };
    static levin_unit units[UNITS];
    for (uint32_t index = 0; index < UNITS; index++)
        units[index] = (levin_unit){"layer", FLOATS, index, 1};
    const double training[] = {16, 8 + 8.0 / RANKS, 4 + 12.0 / RANKS, 16.0 / RANKS};
    const double evaluating[] = {4, 4, 4, 4.0 / RANKS};
    for (int32_t stage = SHARD_NOTHING; stage <= SHARD_WEIGHTS; stage++)
        for (int32_t trains = 0; trains < 2; trains++) {
            engine self = {.wanted = {stage, BUCKET_AUTOMATIC}};
            const levin_workload workload = {sizeof workload, UNITS, units, trains, 2, RANKS};
            const double bytes_per_weight =
                (double)engine_memory(&self, &workload) / UNITS / FLOATS;
            cr_expect_float_eq(bytes_per_weight, trains ? training[stage] : evaluating[stage], 0.02,
                               "stage %d: %g", stage, bytes_per_weight);
        }
}

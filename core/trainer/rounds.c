/* What training and evaluation have in common: a batch through the model, and its tally. */
#include "core/launch/signals.h"
#include "core/trainer/session.h"
#include "sdk/support/clock.h"

#include <inttypes.h>
#include <levin/random.h>
#include <math.h>

levin_status session_start_loader(session *self, int32_t part, int64_t first, int64_t end,
                                  loader **started, levin_error *error)
{
    const int trains = part == LEVIN_PART_TRAIN;
    const loader_order order = {
        .samples = &self->parts[part],
        .itinerary = {.batching = self->batching, .next = first, .end = end},
        .seed = self->seed,
        .epoch = trains ? self->run.epoch : 0,
        .shuffled = trains && session_option(self, "shuffle")->integer,
        .with_targets = part != LEVIN_PART_PREDICT,
        .workers = (int32_t)session_option(self, "num-workers")->integer,
    };
    return loader_start(&order, &self->device, started, error);
}

void session_stop_loader(session *self, loader *running, levin_status status,
                         const levin_error *error)
{
    /* Freeing a device's memory waits for its work, which may be waiting for a lost rank. */
    if (status != LEVIN_OK) {
        rank_client_report_failure(self->me, status, error);
        process_group_stop(self->device.ranks, 1);
    }
    loader_stop(running);
}

static levin_status cast(session *self, int64_t samples, levin_error *error)
{
    const int requests = atomic_exchange(&self->requests, 0);
    ballot mine = {
        .samples = (double)samples,
        .stop = (requests & LEVIN_REQUEST_STOP) || clock_seconds() >= self->deadline,
        .save = (requests & LEVIN_REQUEST_SAVE) != 0,
    };
    ballot_set_signal(&mine, signals_pending());
    return tally_cast(&self->tally, &mine, error);
}

levin_status session_run_batch(session *self, loader *from, int32_t mode, int64_t *samples,
                               levin_error *error)
{
    const uint64_t key = levin_random(self->seed, SEED_STEP);
    delivery next = {0};
    int64_t own = 0;
    LEVIN_TRY(tally_begin(&self->tally, error));
    do {
        LEVIN_TRY(rank_client_check(self->me, error));
        int64_t begin = session_phase_begin(self);
        LEVIN_TRY(loader_next(from, &next, error));
        session_phase_end(self, "data", begin);
        const levin_pass pass = {.struct_size = sizeof pass,
                                 .mode = mode,
                                 .count = next.parcel.count,
                                 .first_sample = next.parcel.first,
                                 .random_key = levin_random(key, (uint64_t)self->run.step),
                                 .inputs = next.inputs,
                                 .targets = next.targets,
                                 .totals = &self->tally.sheet->sums.totals};
        begin = session_phase_begin(self);
        LEVIN_TRY(network_run(self->network, self->strategy, &pass, next.parcel.pass,
                              next.parcel.passes, error));
        session_phase_end(self, mode == LEVIN_PASS_TRAIN ? "forward and backward" : "forward",
                          begin);
        own += next.parcel.count;
    } while (next.parcel.pass + 1 < next.parcel.passes);
    *samples = next.parcel.step_samples;
    return cast(self, own, error);
}

static levin_status count_step(session *self, const tally_result *result, levin_error *error)
{
    const levin_totals *totals = &result->sums.totals;
    if (!isfinite(totals->loss))
        return levin_fail(error, LEVIN_FAILED,
                          "the loss is not finite (%s) at step %" PRId64 ". %s%s%s Lower "
                          "--optimizer.lr, or set --gradient-clip-val.",
                          isnan(totals->loss) ? "NaN" : "infinite", result->step,
                          self->checkpoint[0] ? "The last good checkpoint is "
                                              : "No checkpoint was written",
                          self->checkpoint, ".");
    progress *at = &self->position;
    at->loss = totals->weight > 0 ? totals->loss / totals->weight : NAN;
    at->epoch_loss += totals->loss;
    at->epoch_weight += totals->weight;
    at->samples[LEVIN_PART_TRAIN] += (int64_t)result->sums.ballot.samples;
    return LEVIN_OK;
}

static void count_batch(tally_sums *pass, const tally_sums *batch)
{
    pass->totals.loss += batch->totals.loss;
    pass->totals.weight += batch->totals.weight;
    pass->totals.correct += batch->totals.correct;
    pass->totals.judged += batch->totals.judged;
    pass->ballot.samples += batch->ballot.samples;
}

levin_status session_settle(session *self, int drain, levin_error *error)
{
    while (tally_is_due(&self->tally, drain)) {
        tally_result result;
        LEVIN_TRY(tally_take(&self->tally, &result, error));
        const ballot *votes = &result.sums.ballot;
        self->stop |= votes->stop > 0;
        self->save_last |= votes->save > 0;
        if (!self->signal)
            self->signal = ballot_signal(votes);
        if (result.part == LEVIN_PART_TRAIN)
            LEVIN_TRY(count_step(self, &result, error));
        else if (result.part != TALLY_NO_PART)
            count_batch(&self->pass, &result.sums);
    }
    return LEVIN_OK;
}

levin_status session_vote(session *self, levin_error *error)
{
    LEVIN_TRY(tally_begin(&self->tally, error));
    LEVIN_TRY(cast(self, 0, error));
    LEVIN_TRY(tally_end(&self->tally, TALLY_NO_PART, self->run.step, error));
    return session_settle(self, 1, error);
}

/* One pass over the validation or test data, in which each sample counts once. */
#include "core/trainer/session.h"
#include "core/trainer/settings.h"

static levin_status run_batches(session *self, loader *from, levin_event event, levin_error *error)
{
    event.kind = LEVIN_EVENT_PASS_BATCH;
    while (event.batch < event.batches && !self->signal) {
        LEVIN_TRY(session_run_batch(self, from, LEVIN_PASS_EVALUATE, &event.samples, error));
        LEVIN_TRY(tally_end(&self->tally, event.part, self->run.step, error));
        LEVIN_TRY(session_settle(self, 0, error));
        event.batch++;
        LEVIN_TRY(session_announce(self, event, error));
    }
    return session_settle(self, 1, error);
}

static levin_status log_pass(session *self, int32_t part, levin_error *error)
{
    const levin_totals *totals = &self->pass.totals;
    const int is_test = part == LEVIN_PART_TEST;
    self->position.samples[part] = (int64_t)self->pass.ballot.samples;
    if (totals->weight > 0)
        LEVIN_TRY(session_log(self, is_test ? "test_loss" : "val_loss",
                              totals->loss / totals->weight, error));
    if (totals->judged > 0)
        LEVIN_TRY(session_log(self, is_test ? "test_acc" : "val_acc",
                              totals->correct / totals->judged, error));
    return session_publish(self, error);
}

levin_status session_evaluate(session *self, int32_t part, levin_error *error)
{
    const int is_test = part == LEVIN_PART_TEST;
    const int64_t samples = self->parts[part].count;
    const int64_t all = divide_up(samples, self->batching.global);
    int64_t limit = settings_dev_batches(self->context.options);
    if (limit == 0)
        LEVIN_TRY(settings_portion(self->context.options,
                                   is_test ? "limit-test-batches" : "limit-val-batches", all,
                                   &limit, error));
    levin_event event = {
        .kind = LEVIN_EVENT_PASS_BEGIN, .part = part, .batches = min_i64(all, limit)};
    if (event.batches == 0 || self->signal)
        return LEVIN_OK;

    const int64_t begin = session_phase_begin(self);
    loader *from = NULL;
    self->pass = (tally_sums){0};
    LEVIN_TRY(session_announce(self, event, error));
    LEVIN_TRY(session_start_loader(
        self, part, 0, min_i64(samples, event.batches * self->batching.global), &from, error));
    const levin_status status = run_batches(self, from, event, error);
    session_stop_loader(self, from, status, error);
    session_phase_end(self, is_test ? "test" : "validation", begin);
    if (status != LEVIN_OK || self->signal)
        return status;

    LEVIN_TRY(log_pass(self, part, error));
    event.kind = LEVIN_EVENT_PASS_END;
    event.batch = event.batches;
    LEVIN_TRY(session_announce(self, event, error));
    return session_publish(self, error);
}

#include "core/runtime/step_stats.h"
#include "sdk/support/clock.h"

enum { DEVICE_LAG = STEP_STATS_ROUNDS - 2 };

static const int SIGNALS[] = {STOP_SIGNALS};

struct step_staging {
    device_stats zeros;
    step_flags sent[STEP_STATS_ROUNDS];
    step_sums received[STEP_STATS_ROUNDS];
};

static uint64_t metric_bytes(const step_stats *self)
{
    return (uint64_t)self->metric_doubles * sizeof(double);
}

levin_status step_stats_open(step_stats *self, device *target, double deadline,
                             uint32_t metric_count, levin_error *error)
{
    self->device = target;
    self->deadline = deadline;
    self->metric_doubles = 2 * (int64_t)metric_count;
    if (metric_count > 0)
        LEVIN_TRY(device_allocate(target, LEVIN_MEMORY_STAGING,
                                  STEP_STATS_ROUNDS * metric_bytes(self), &self->metrics, error));
    LEVIN_TRY(device_allocate(target, LEVIN_MEMORY_DEVICE, sizeof *self->on_device,
                              &self->on_device, error));
    return device_allocate(target, LEVIN_MEMORY_STAGING, sizeof *self->staging, &self->staging,
                           error);
}

void step_stats_close(step_stats *self)
{
    device_release(self->device, LEVIN_MEMORY_DEVICE, self->on_device);
    device_release(self->device, LEVIN_MEMORY_STAGING, self->staging);
    device_release(self->device, LEVIN_MEMORY_STAGING, self->metrics);
    *self = (step_stats){0};
}

levin_status step_stats_begin(step_stats *self, levin_error *error)
{
    return device_queue_copy(self->device, LEVIN_COPY_TO_DEVICE, self->on_device,
                             &self->staging->zeros, sizeof *self->on_device, error);
}

static levin_status start_all_reduce(step_stats *self, void *doubles, int64_t count,
                                     levin_error *error)
{
    if (!self->device->group || count == 0)
        return LEVIN_OK;
    const levin_group *group = process_group_table(self->device->group);
    const levin_exchange exchange = {.struct_size = sizeof exchange,
                                     .kind = LEVIN_ALL_REDUCE,
                                     .type = LEVIN_F64,
                                     .data = doubles,
                                     .count = count};
    return group->start(group, &exchange, &self->ticket, error);
}

levin_status step_stats_reduce(step_stats *self, int64_t samples, double *model_sums, int64_t count,
                               levin_error *error)
{
    device_stats *stats = self->on_device;
    step_flags *mine = &self->staging->sent[self->ended % STEP_STATS_ROUNDS];
    const int requests = atomic_exchange(&self->requests, 0), signal = signals_pending();
    mine->samples = (double)samples;
    mine->stop = (requests & LEVIN_REQUEST_STOP) || clock_seconds() >= self->deadline;
    mine->overtime = self->cutoff > 0 && clock_seconds() >= self->cutoff;
    mine->save = (requests & LEVIN_REQUEST_SAVE) != 0;
    for (int i = 0; i < STOP_SIGNAL_COUNT; i++)
        mine->signals[i] = SIGNALS[i] == signal;
    LEVIN_TRY(device_queue_copy(self->device, LEVIN_COPY_TO_DEVICE, &stats->sums.flags, mine,
                                sizeof *mine, error));
    LEVIN_TRY(device_queue_copy(self->device, LEVIN_COPY_ON_DEVICE, &stats->own_weight,
                                &stats->sums.totals.weight, sizeof(double), error));
    self->model_sums = count > 0 ? model_sums : NULL;
    LEVIN_TRY(start_all_reduce(self, &stats->sums, sizeof(step_sums) / sizeof(double), error));
    return start_all_reduce(self, model_sums, count, error);
}

levin_status step_stats_wait(step_stats *self, levin_error *error)
{
    const uint64_t ticket = self->ticket;
    if (ticket == 0)
        return LEVIN_OK;
    self->ticket = 0;
    const levin_group *group = process_group_table(self->device->group);
    return group->wait(group, ticket, error);
}

levin_status step_stats_end(step_stats *self, levin_error *error)
{
    const int64_t slot = self->ended++ % STEP_STATS_ROUNDS;
    LEVIN_TRY(step_stats_wait(self, error));
    LEVIN_TRY(device_queue_copy(self->device, LEVIN_COPY_TO_HOST, &self->staging->received[slot],
                                &self->on_device->sums, sizeof(step_sums), error));
    if (self->model_sums && self->metrics)
        LEVIN_TRY(device_queue_copy(self->device, LEVIN_COPY_TO_HOST,
                                    self->metrics + slot * self->metric_doubles, self->model_sums,
                                    metric_bytes(self), error));
    return device_mark(self->device, &self->marks[slot], error);
}

bool step_stats_is_due(const step_stats *self, bool drain)
{
    return self->ended - self->taken > (!drain && device_is_remote(self->device) ? DEVICE_LAG : 0);
}

levin_status step_stats_take(step_stats *self, step_sums *sums, levin_error *error)
{
    const int64_t slot = self->taken++ % STEP_STATS_ROUNDS;
    LEVIN_TRY(device_wait(self->device, self->marks[slot], error));
    *sums = self->staging->received[slot];
    self->stop |= sums->flags.stop > 0;
    self->overtime |= sums->flags.overtime > 0;
    self->save |= sums->flags.save > 0;
    for (int i = 0; i < STOP_SIGNAL_COUNT && !self->signal; i++)
        self->signal = sums->flags.signals[i] > 0 ? SIGNALS[i] : 0;
    return LEVIN_OK;
}

const step_sums *step_stats_last(const step_stats *self)
{
    return &self->staging->received[(self->taken - 1) % STEP_STATS_ROUNDS];
}

const double *step_stats_metrics(const step_stats *self)
{
    return self->metrics + (self->taken - 1) % STEP_STATS_ROUNDS * self->metric_doubles;
}

levin_status step_stats_sync_flags(step_stats *self, levin_error *error)
{
    LEVIN_TRY(step_stats_begin(self, error));
    LEVIN_TRY(step_stats_reduce(self, 0, NULL, 0, error));
    LEVIN_TRY(step_stats_end(self, error));
    return step_stats_take(self, &(step_sums){0}, error);
}

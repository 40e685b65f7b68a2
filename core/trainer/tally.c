#include "core/trainer/tally.h"

#include <signal.h>

enum { DEVICE_LAG = TALLY_ROUNDS - 2 };

/* Where they differ, the first wins: a user's Ctrl-C outranks a scheduler's wish to requeue. */
static const int SIGNALS[TALLY_SIGNALS] = {SIGINT, SIGUSR1, SIGUSR2, SIGTERM};

struct tally_staging {
    tally_sheet blank;
    ballot cast[TALLY_ROUNDS];
    tally_sums summed[TALLY_ROUNDS];
};

levin_status tally_open(tally *self, device *target, levin_error *error)
{
    self->device = target;
    LEVIN_TRY(
        device_allocate(target, LEVIN_MEMORY_DEVICE, sizeof *self->sheet, &self->sheet, error));
    return device_allocate(target, LEVIN_MEMORY_STAGING, sizeof *self->staging, &self->staging,
                           error);
}

void tally_close(tally *self)
{
    device_release(self->device, LEVIN_MEMORY_DEVICE, self->sheet);
    device_release(self->device, LEVIN_MEMORY_STAGING, self->staging);
    *self = (tally){0};
}

levin_status tally_begin(tally *self, levin_error *error)
{
    return device_queue_copy(self->device, LEVIN_COPY_TO_DEVICE, self->sheet, &self->staging->blank,
                             sizeof *self->sheet, error);
}

levin_status tally_cast(tally *self, const ballot *mine, levin_error *error)
{
    tally_sheet *sheet = self->sheet;
    ballot *staged = &self->staging->cast[self->ended % TALLY_ROUNDS];
    *staged = *mine;
    LEVIN_TRY(device_queue_copy(self->device, LEVIN_COPY_TO_DEVICE, &sheet->sums.ballot, staged,
                                sizeof *staged, error));
    LEVIN_TRY(device_queue_copy(self->device, LEVIN_COPY_ON_DEVICE, &sheet->own_weight,
                                &sheet->sums.totals.weight, sizeof(double), error));
    if (!self->device->ranks)
        return LEVIN_OK;
    const levin_group *ranks = process_group_table(self->device->ranks);
    const levin_exchange exchange = {.struct_size = sizeof exchange,
                                     .kind = LEVIN_ALL_REDUCE,
                                     .type = LEVIN_F64,
                                     .data = &sheet->sums,
                                     .count = sizeof(tally_sums) / sizeof(double)};
    return ranks->start(ranks, &exchange, &self->ticket, error);
}

levin_status tally_await(tally *self, levin_error *error)
{
    const uint64_t ticket = self->ticket;
    if (ticket == 0)
        return LEVIN_OK;
    self->ticket = 0;
    const levin_group *ranks = process_group_table(self->device->ranks);
    return ranks->wait(ranks, ticket, error);
}

levin_status tally_end(tally *self, int32_t part, int64_t step, levin_error *error)
{
    const int64_t slot = self->ended++ % TALLY_ROUNDS;
    self->rounds[slot].part = part;
    self->rounds[slot].step = step;
    LEVIN_TRY(tally_await(self, error));
    LEVIN_TRY(device_queue_copy(self->device, LEVIN_COPY_TO_HOST, &self->staging->summed[slot],
                                &self->sheet->sums, sizeof(tally_sums), error));
    return device_mark(self->device, &self->rounds[slot].mark, error);
}

int tally_is_due(const tally *self, int drain)
{
    return self->ended - self->taken > (!drain && device_is_remote(self->device) ? DEVICE_LAG : 0);
}

levin_status tally_take(tally *self, tally_result *result, levin_error *error)
{
    const int64_t slot = self->taken++ % TALLY_ROUNDS;
    LEVIN_TRY(device_wait(self->device, self->rounds[slot].mark, error));
    *result = (tally_result){self->rounds[slot].part, self->rounds[slot].step,
                             self->staging->summed[slot]};
    return LEVIN_OK;
}

void ballot_set_signal(ballot *self, int signal)
{
    for (int i = 0; i < TALLY_SIGNALS; i++)
        self->signals[i] = SIGNALS[i] == signal;
}

int ballot_signal(const ballot *self)
{
    for (int i = 0; i < TALLY_SIGNALS; i++)
        if (self->signals[i] > 0)
            return SIGNALS[i];
    return 0;
}

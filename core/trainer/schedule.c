#include "core/trainer/schedule.h"
#include "sdk/support/integers.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

uint32_t schedule_flags(const instance *plugin)
{
    const levin_schedule *table = plugin->table;
    return table->flags ? table->flags(plugin->self) : 0;
}

static int64_t steps_per_position(const schedule *self)
{
    return self->counts_epochs ? self->plugin->host.run->steps_per_epoch : 1;
}

levin_status schedule_create(schedule *self, const run_config *config, const instance *plugin,
                             int64_t run_steps, levin_error *error)
{
    const struct schedule_config *given = &config->schedule;
    *self = (schedule){
        .config = given,
        .plugin = plugin,
        .flags = schedule_flags(plugin),
        .counts_epochs = strcmp(given->interval, "epoch") == 0,
        .base_rate = options_get(config->options, "optimizer.lr")->real,
        .decay_start = given->decay_start.text ? given->decay_start.integer : given->warmup_steps,
        .total = given->total_steps.integer,
    };
    if (given->total_steps.text || !(self->flags & LEVIN_SCHEDULE_HAS_LENGTH))
        return LEVIN_OK;
    if (run_steps <= 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--lr-scheduler=%s needs a length, and this run has none. Give "
                          "--lr-scheduler.total-steps, --max-steps or --max-epochs.",
                          given->plugin);
    self->total = (run_steps - 1) / steps_per_position(self) + 1;
    return config_record(config, "lr-scheduler.total-steps", self->total, LEVIN_FROM_PLUGIN, error);
}

static double warmup_rate(const struct schedule_config *config, double base, int64_t position)
{
    const double done = (double)(position + 1 - config->warmup_delay),
                 all = (double)config->warmup_steps;
    const double start = config->warmup_start_lr;
    if (done <= 0)
        return start;
    if (done >= all)
        return base;
    const double part =
        strcmp(config->warmup_shape, "log") == 0 ? log(done) / log(all) : done / all;
    return start + (base - start) * part;
}

static schedule_value value_at(const schedule *self, double base, int64_t position)
{
    const struct schedule_config *config = self->config;
    levin_schedule_point point = {.struct_size = sizeof point,
                                  .position = position - config->decay_delay - self->decay_start,
                                  .length = max_i64(0, self->total - self->decay_start),
                                  .base_rate = base,
                                  .rate = warmup_rate(config, base, position),
                                  .momentum = NAN};
    if (point.position >= 0)
        ((const levin_schedule *)self->plugin->table)->evaluate(self->plugin->self, &point);
    return (schedule_value){
        .rate = position == 0 && config->first_lr.text ? config->first_lr.real : point.rate,
        .momentum = self->flags & LEVIN_SCHEDULE_SETS_MOMENTUM ? point.momentum : NAN};
}

levin_status schedule_next(const schedule *self, double factor, schedule_value *value,
                           levin_error *error)
{
    const levin_run *run = self->plugin->host.run;
    *value = value_at(self, factor * self->base_rate, self->counts_epochs ? run->epoch : run->step);
    if (isfinite(value->rate) && value->rate >= 0)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_FAILED,
                      "--lr-scheduler=%s gives step %" PRId64 " a learning rate of %g. Check the "
                      "schedule's options.",
                      self->config->plugin, run->step + 1, value->rate);
}

int64_t schedule_zero_from(const schedule *self)
{
    const int64_t end = self->config->decay_delay + max_i64(self->total, self->decay_start + 1);
    int64_t steps = 0;
    if (!(self->flags & LEVIN_SCHEDULE_HAS_LENGTH) ||
        value_at(self, self->base_rate, end).rate != 0 ||
        value_at(self, self->base_rate, end + 1).rate != 0 ||
        __builtin_mul_overflow(end, steps_per_position(self), &steps))
        return INT64_MAX;
    return steps;
}

#include "core/trainer/schedule.h"

#include <math.h>
#include <string.h>

enum { CONSTANT, COSINE, LINEAR, STEP };
static const char *const shape_names[] = {"constant", "cosine", "linear", "step"};

levin_status schedule_create(schedule *self, const run_config *config, int64_t run_steps,
                             levin_error *error)
{
    const struct schedule_config *given = &config->schedule;
    *self = (schedule){
        .config = given,
        .base = options_get(config->options, "optimizer.lr")->real,
        .decay_start = given->decay_start.text ? given->decay_start.integer : given->warmup_steps,
        .total_steps = given->total_steps.text ? given->total_steps.integer : run_steps,
        .step_size = given->step_size,
    };
    for (int32_t shape = 0; shape < (int32_t)LEVIN_COUNT(shape_names); shape++)
        if (strcmp(given->shape, shape_names[shape]) == 0)
            self->shape = shape;
    if (self->shape == CONSTANT || (self->shape == STEP && self->step_size > 0))
        return LEVIN_OK;
    if (self->total_steps <= 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--lr-scheduler=%s needs a length, and this run has none. Give "
                          "--lr-scheduler.total-steps, --max-steps or --max-epochs.",
                          given->shape);
    const int64_t length = self->total_steps - self->decay_start;
    self->step_size = length > 0 ? (length + 2) / 3 : 1;
    if (given->total_steps.text)
        return LEVIN_OK;
    return config_record(config, "lr-scheduler.total-steps", run_steps, LEVIN_FROM_PLUGIN, error);
}

static double warmup_rate(const schedule *self, int64_t step)
{
    const double done = (double)(step + 1 - self->config->warmup_delay),
                 all = (double)self->config->warmup_steps;
    const double start = self->config->warmup_start_lr;
    if (done <= 0)
        return start;
    if (done >= all)
        return self->base;
    const double part =
        strcmp(self->config->warmup_shape, "log") == 0 ? log(done) / log(all) : done / all;
    return start + (self->base - start) * part;
}

/* The decay factor: 1 at the base rate, and 0 at the minimum. */
static double decay_factor(const schedule *self, int64_t step)
{
    const int64_t done = step - self->decay_start, all = self->total_steps - self->decay_start;
    if (self->shape == STEP) {
        const int64_t drops = done / self->step_size;
        return pow(self->config->gamma, (double)drops);
    }
    const double part = done < all ? (double)done / (double)all : 1;
    return self->shape == COSINE ? (1 + cos(M_PI * part)) / 2 : 1 - part;
}

double schedule_rate(const schedule *self, int64_t step)
{
    const struct schedule_config *config = self->config;
    if (step == 0 && config->first_lr.text)
        return config->first_lr.real;
    if (self->shape == CONSTANT || step - config->decay_delay <= self->decay_start)
        return warmup_rate(self, step);
    return config->min_lr +
           (self->base - config->min_lr) * decay_factor(self, step - config->decay_delay);
}

int64_t schedule_zero_from(const schedule *self)
{
    if (self->shape == CONSTANT || self->shape == STEP || self->config->min_lr > 0)
        return INT64_MAX;
    return self->config->decay_delay +
           (self->total_steps > self->decay_start ? self->total_steps : self->decay_start + 1);
}

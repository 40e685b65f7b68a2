#include "core/trainer/schedule.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { CONSTANT, COSINE, LINEAR, STEP };
static const char *const shape_names[] = {"constant", "cosine", "linear", "step"};

/* Bounded, so that sums of them cannot overflow. */
#define ANY_STEPS "[0,1000000000000000]"
#define SOME_STEPS "[1,1000000000000000]"

static const levin_option schema[] = {
    {"lr-scheduler", LEVIN_OPTION_TEXT, "constant", "How the learning rate falls after the warm-up",
     "constant|cosine|linear|step"},
    {"lr-scheduler.warmup-steps", LEVIN_OPTION_INTEGER, "0",
     "Steps over which the rate rises; the last of them has --optimizer.lr", ANY_STEPS},
    {"lr-scheduler.total-steps", LEVIN_OPTION_INTEGER, NULL,
     "Where the decay ends (default: the run's length when it first starts)", SOME_STEPS},
    {"lr-scheduler.min-lr", LEVIN_OPTION_REAL, "0", "The rate that the decay falls towards",
     "[0,)"},
    {"lr-scheduler.decay-start", LEVIN_OPTION_INTEGER, NULL,
     "Where the decay begins (default: warmup-steps)", ANY_STEPS},
    {"lr-scheduler.step-size", LEVIN_OPTION_INTEGER, NULL,
     "For step: steps between drops (default: a third of the decay)", SOME_STEPS},
    {"lr-scheduler.gamma", LEVIN_OPTION_REAL, "0.1", "For step: the factor of each drop", "(0,)"},
    {"lr-scheduler.warmup-shape", LEVIN_OPTION_TEXT, "linear", "How the rate rises", "linear|log"},
    {"lr-scheduler.warmup-start-lr", LEVIN_OPTION_REAL, "0", "The rate that the warm-up rises from",
     "[0,)"},
    {"lr-scheduler.warmup-delay", LEVIN_OPTION_INTEGER, "0",
     "Steps at that rate before the warm-up begins", ANY_STEPS},
    {"lr-scheduler.decay-delay", LEVIN_OPTION_INTEGER, "0",
     "Steps by which the decay's start and end are put off", ANY_STEPS},
    {"lr-scheduler.first-lr", LEVIN_OPTION_REAL, NULL,
     "A rate for the very first step, in place of the schedule's", "[0,)"},
};

levin_status schedule_declare(options *settings, levin_error *error)
{
    return options_declare(settings, NULL, "Learning-rate schedule", schema, LEVIN_COUNT(schema),
                           error);
}

static levin_status read_total_steps(schedule *self, options *settings, int64_t run_steps,
                                     levin_error *error)
{
    const levin_value *total = options_get(settings, "lr-scheduler.total-steps");
    self->total_steps = total->text ? total->integer : run_steps;
    if (total->text)
        return LEVIN_OK;
    if (run_steps <= 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--lr-scheduler=%s needs a length, and this run has none. Give "
                          "--lr-scheduler.total-steps, --max-steps or --max-epochs.",
                          shape_names[self->shape]);
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRId64, run_steps);
    return options_set(settings, "lr-scheduler.total-steps", text, LEVIN_FROM_PLUGIN, error);
}

levin_status schedule_read(schedule *self, options *settings, int64_t run_steps, levin_error *error)
{
    const levin_value *first = options_get(settings, "lr-scheduler.first-lr");
    const levin_value *decay_start = options_get(settings, "lr-scheduler.decay-start");
    *self = (schedule){
        .logarithmic_warmup =
            !strcmp(options_get(settings, "lr-scheduler.warmup-shape")->text, "log"),
        .base = options_get(settings, "optimizer.lr")->real,
        .first = first->text ? first->real : -1,
        .warmup_start = options_get(settings, "lr-scheduler.warmup-start-lr")->real,
        .floor = options_get(settings, "lr-scheduler.min-lr")->real,
        .gamma = options_get(settings, "lr-scheduler.gamma")->real,
        .warmup_delay = options_get(settings, "lr-scheduler.warmup-delay")->integer,
        .decay_delay = options_get(settings, "lr-scheduler.decay-delay")->integer,
        .warmup_steps = options_get(settings, "lr-scheduler.warmup-steps")->integer,
        .step_size = options_get(settings, "lr-scheduler.step-size")->integer,
    };
    self->decay_start = decay_start->text ? decay_start->integer : self->warmup_steps;
    for (int32_t shape = 0; shape < (int32_t)LEVIN_COUNT(shape_names); shape++)
        if (strcmp(options_get(settings, "lr-scheduler")->text, shape_names[shape]) == 0)
            self->shape = shape;

    if (self->shape == CONSTANT || (self->shape == STEP && self->step_size > 0))
        return LEVIN_OK;
    LEVIN_TRY(read_total_steps(self, settings, run_steps, error));
    const int64_t length = self->total_steps - self->decay_start;
    self->step_size = length > 0 ? (length + 2) / 3 : 1;
    return LEVIN_OK;
}

static double warmup_rate(const schedule *self, int64_t step)
{
    const double done = (double)(step + 1 - self->warmup_delay), all = (double)self->warmup_steps;
    if (done <= 0)
        return self->warmup_start;
    if (done >= all)
        return self->base;
    const double part = self->logarithmic_warmup ? log(done) / log(all) : done / all;
    return self->warmup_start + (self->base - self->warmup_start) * part;
}

/* What is left of the way from the base rate to the floor. */
static double decay_left(const schedule *self, int64_t step)
{
    const int64_t done = step - self->decay_start, all = self->total_steps - self->decay_start;
    if (self->shape == STEP) {
        const int64_t drops = done / self->step_size;
        return pow(self->gamma, (double)drops);
    }
    const double part = done < all ? (double)done / (double)all : 1;
    return self->shape == COSINE ? (1 + cos(M_PI * part)) / 2 : 1 - part;
}

double schedule_rate(const schedule *self, int64_t step)
{
    if (step == 0 && self->first >= 0)
        return self->first;
    if (self->shape == CONSTANT || step - self->decay_delay <= self->decay_start)
        return warmup_rate(self, step);
    return self->floor + (self->base - self->floor) * decay_left(self, step - self->decay_delay);
}

int64_t schedule_spent_at(const schedule *self)
{
    if (self->shape == CONSTANT || self->shape == STEP || self->floor > 0)
        return INT64_MAX;
    return self->decay_delay +
           (self->total_steps > self->decay_start ? self->total_steps : self->decay_start + 1);
}

/* rate = min + (base - min) (start + (end - start) position / length). */
#include "plugins/common/plugin.h"
#include "plugins/schedules/common/decay.h"

#include <config.h>

typedef struct linear {
    double min_lr, start, end;
} linear;

static void evaluate(void *opaque, levin_schedule_point *point)
{
    const linear *self = opaque;
    const double progress = decay_progress(point->position, point->length);
    decay_apply(point, self->min_lr, self->start + (self->end - self->start) * progress);
}

static double start_factor(const levin_host *host)
{
    const levin_value *given = host->option(host, "start-factor");
    return given->text ? given->real : 1;
}

DEFINE_CREATE(linear, .min_lr = host->option(host, "min-lr")->real, .start = start_factor(host),
              .end = host->option(host, "end-factor")->real)

/* They have no default in the schema, so that hparams.yaml stays fit for another schedule. */
static const levin_option options[] = {
    {"start-factor", LEVIN_OPTION_REAL, NULL, "The share of the rate at the start (default: 1)",
     "[0,)"},
    {"end-factor", LEVIN_OPTION_REAL, NULL, "The share of the rate at total-steps (default: 0)",
     "[0,)"},
};

static const levin_schedule table = {
    .struct_size = sizeof table, .flags = has_length, .evaluate = evaluate};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_SCHEDULE, "linear", "", PACKAGE_VERSION, 0,
             "Changes the learning rate along a line");

/* rate = min + (base - min) gamma^drops, with drops at regular intervals or at milestones. */
#include "plugins/common/plugin.h"
#include "plugins/schedules/common/decay.h"

#include <config.h>
#include <math.h>

typedef struct step_decay {
    double min_lr, gamma;
    int64_t step_size; /* 0 if it was not given. */
    const levin_value *milestones;
} step_decay;

static uint32_t flags(void *opaque)
{
    const step_decay *self = opaque;
    return self->step_size > 0 || self->milestones->count > 0 ? 0 : LEVIN_SCHEDULE_HAS_LENGTH;
}

static int64_t count_drops(const step_decay *self, const levin_schedule_point *point)
{
    if (self->step_size > 0)
        return point->position / self->step_size;
    if (self->milestones->count == 0)
        return point->position / (point->length > 0 ? (point->length + 2) / 3 : 1);
    int64_t drops = 0;
    for (uint32_t i = 0; i < self->milestones->count; i++)
        drops += self->milestones->items[i].integer <= point->position;
    return drops;
}

static void evaluate(void *opaque, levin_schedule_point *point)
{
    const step_decay *self = opaque;
    decay_apply(point, self->min_lr, pow(self->gamma, (double)count_drops(self, point)));
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    step_decay *self = *created = malloc(sizeof *self);
    if (!self)
        return out_of_memory(error);
    *self = (step_decay){.min_lr = host->option(host, "min-lr")->real,
                         .gamma = host->option(host, "gamma")->real,
                         .step_size = host->option(host, "step-size")->integer,
                         .milestones = host->option(host, "milestones")};
    if (self->step_size > 0 && self->milestones->count > 0)
        return levin_fail(
            error, LEVIN_INVALID,
            "--lr-scheduler.step-size and --lr-scheduler.milestones both say when the "
            "rate drops. Give one of them.");
    return LEVIN_OK;
}

static const levin_option options[] = {
    {"milestones", LEVIN_OPTION_INTEGER | LEVIN_OPTION_LIST, NULL,
     "The steps after which the rate drops, in place of step-size", "[0,)"},
};

static const levin_schedule table = {
    .struct_size = sizeof table, .flags = flags, .evaluate = evaluate};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_SCHEDULE, "step", "", PACKAGE_VERSION, 0,
             "Multiplies the learning rate by gamma at intervals");

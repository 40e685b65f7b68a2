/* An exponential moving average of the weights, as PyTorch's AveragedModel keeps it with
 * get_ema_multi_avg_fn: a copy after the first step, and then
 *
 *     average = decay average + (1 - decay) weights
 *
 * Each rank averages the weights that it updates, so the average is sharded as the optimizer is. */
#include "plugins/common/plugin.h"

#include <config.h>
#include <levin/callback.h>

typedef struct ema {
    const levin_host *host;
    double decay; /* Exact as a float, so that the two factors add up to 1 on the device too. */
    int64_t start_step;
} ema;

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    const ema *self = opaque;
    (void)error;
    if (event->kind == LEVIN_EVENT_START && self->host->run->command == LEVIN_COMMAND_FIT)
        levin_say(self->host, LEVIN_NOTE,
                  "validation, test and checkpoints use the moving average of the weights");
    return LEVIN_OK;
}

static levin_status updated(void *opaque, const levin_update *update, levin_error *error)
{
    const ema *self = opaque;
    const double decay = update->step > self->start_step ? self->decay : 0;
    return levin_device_scale_add(update->device, 1 - decay, update->weights, decay,
                                  update->average, update->count, error);
}

DEFINE_CREATE(ema, .host = host, .decay = (float)host->option(host, "decay")->real,
              .start_step = host->option(host, "start-step")->integer)

static const levin_option options[] = {
    {"decay", LEVIN_OPTION_REAL, "0.999", "How much of the average each step keeps", "[0,1)"},
    {"start-step", LEVIN_OPTION_INTEGER, "1", "Up to this step, the average is the weights",
     "[0,)"},
};

static const levin_callback table = {.struct_size = sizeof table,
                                     .event = on_event,
                                     .flags = LEVIN_CALLBACK_AVERAGES | LEVIN_CALLBACK_ON_DEVICE,
                                     .updated = updated};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "ema", "", PACKAGE_VERSION, 0,
             "Evaluates and saves a moving average of the weights");

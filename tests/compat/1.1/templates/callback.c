/* A callback that logs the perplexity, and stops the run once the loss is low enough.
 *
 *     levin fit --callbacks=@NAME@ --@NAME@.target=0.5
 *
 * <levin/callback.h> lists the events, and the flags and slots with which a callback gets the
 * gradient's norm, the predictions, or each update of the weights. <levin/host.h> has what it can
 * ask for, such as a tensor or another learning rate. Before you use what is marked "Since 1.1",
 * define LEVIN_TARGET_ABI_MINOR as 1 above the includes. */
#include <levin/callback.h>
#include <math.h>

static const levin_option options[] = {
    {"target", LEVIN_OPTION_REAL, "0.01", "Stop when a step's loss is below this", NULL},
};

/* Runs on every rank. Without `create`, a slot's `self` is the host table. */
static levin_status on_event(void *self, const levin_event *event, levin_error *error)
{
    const levin_host *host = self;
    if (event->kind == LEVIN_EVENT_LOG && !isnan(event->loss))
        return host->log(host, "perplexity", exp(event->loss), 1, error);
    if (event->kind == LEVIN_EVENT_STEP_END && event->loss < host->option(host, "target")->real) {
        levin_say(host, LEVIN_NOTE, "the loss is down to %g, so @NAME@ stops the run.",
                  event->loss);
        host->request(host, LEVIN_REQUEST_STOP);
    }
    return LEVIN_OK;
}

static const levin_callback table = {.struct_size = sizeof table, .event = on_event};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "@NAME@", "", "0.1", 0, "Stops at a target loss");

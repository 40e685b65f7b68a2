/* Logs, as "lr", the learning rate that each logged step used. */
#include <config.h>
#include <levin/callback.h>

static levin_status check(void *self, levin_error *error)
{
    const levin_host *host = self;
    if (host->run_option(host, "logger")->source == LEVIN_FROM_USER && !host->run->has_loggers)
        return levin_fail(error, LEVIN_INVALID,
                          "the callback lr_monitor has nowhere to write, since the run has no "
                          "logger. Drop it, or use --logger=csv.");
    return LEVIN_OK;
}

static levin_status on_event(void *self, const levin_event *event, levin_error *error)
{
    const levin_host *host = self;
    if (event->kind != LEVIN_EVENT_LOG || event->part != LEVIN_PART_TRAIN || host->run->rank != 0)
        return LEVIN_OK;
    return host->log(host, "lr", host->run->learning_rate, 1, error);
}

static const levin_callback table = {
    .struct_size = sizeof table, .check = check, .event = on_event};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "lr_monitor", "learning_rate_monitor", PACKAGE_VERSION, 0,
             "Logs the learning rate");

/* Logs, as "grad_norm", the 2-norm of each logged step's gradient before it was clipped. */
#include "plugins/common/plugin.h"

#include <config.h>
#include <levin/callback.h>
#include <math.h>

static levin_status on_event(void *self, const levin_event *event, levin_error *error)
{
    const levin_host *host = self;
    if (event->kind != LEVIN_EVENT_LOG || isnan(event->gradient_norm) || host->run->rank != 0)
        return LEVIN_OK;
    return host->log(host, "grad_norm", event->gradient_norm, 1, error);
}

static const levin_callback table = {
    .struct_size = sizeof table, .event = on_event, .flags = LEVIN_CALLBACK_GRADIENT_NORM};

DEFINE_PLUGIN(table);

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "grad_norm", "", PACKAGE_VERSION, 0,
             "Logs the gradient's norm");

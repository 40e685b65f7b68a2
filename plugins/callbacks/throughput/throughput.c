/* Logs the speed of training since the last logged step, by rank 0's clock. Loading data counts;
 * evaluating and saving do not. */
#include "plugins/common/plugin.h"
#include "sdk/support/clock.h"

#include <config.h>
#include <levin/callback.h>
#include <stdlib.h>

typedef struct meter {
    const levin_host *host;
    double counted_at;
    double seconds, samples, steps;
} meter;

static levin_status log_speed(meter *self, levin_error *error)
{
    const meter window = *self;
    if (window.steps == 0 || window.seconds <= 0)
        return LEVIN_OK;
    self->seconds = self->samples = self->steps = 0;
    LEVIN_TRY(self->host->log(self->host, "samples_per_s", window.samples, window.seconds, error));
    return self->host->log(self->host, "step_ms", 1000 * window.seconds, window.steps, error);
}

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    meter *self = opaque;
    if (self->host->run->rank != 0 || event->kind == LEVIN_EVENT_STEP_BEGIN)
        return LEVIN_OK;
    if (event->kind == LEVIN_EVENT_LOG)
        return log_speed(self, error);
    const double now = clock_seconds();
    if (event->kind == LEVIN_EVENT_STEP_END) {
        self->seconds += now - self->counted_at;
        self->samples += (double)event->samples;
        self->steps++;
    }
    self->counted_at = now;
    return LEVIN_OK;
}

DEFINE_CREATE(meter, .host = host)

static const levin_callback table = {.struct_size = sizeof table, .event = on_event};
DEFINE_PLUGIN(table, .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "throughput", "", PACKAGE_VERSION, 0,
             "Logs samples per second and the time of a step");

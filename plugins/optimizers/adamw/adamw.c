#include "plugins/optimizers/common/optimizer.h"

static const levin_option options[] =
    ADAM_OPTIONS("0.01", "Each step shrinks the weights by this times the learning rate");

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    return adam_create(host, 1, self, error);
}

static const levin_plugin plugin = OPTIMIZER_PLUGIN(options, create);

LEVIN_PLUGIN(plugin, LEVIN_KIND_OPTIMIZER, "adamw", "", "1.0", 0,
             "Adam with decoupled weight decay");

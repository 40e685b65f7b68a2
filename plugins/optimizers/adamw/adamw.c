#include "plugins/common/plugin.h"
#include "plugins/optimizers/common/optimizer.h"

#include <config.h>

static const levin_option options[] =
    ADAM_OPTIONS("0.01", "Each step shrinks the weights by this times the learning rate");

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    return adam_create(host, 1, self, error);
}

DEFINE_PLUGIN(optimizer_table, WITH_OPTIONS(options), .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_OPTIMIZER, "adamw", "", PACKAGE_VERSION, 0,
             "Adam with decoupled weight decay");

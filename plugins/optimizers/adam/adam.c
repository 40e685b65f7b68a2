#include "plugins/common/plugin.h"
#include "plugins/optimizers/common/optimizer.h"

#include <config.h>

static const levin_option options[] =
    ADAM_OPTIONS("0", "This times each weight is added to its gradient");

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    return adam_create(host, 0, self, error);
}

DEFINE_PLUGIN(optimizer_table, WITH_OPTIONS(options), .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_OPTIMIZER, "adam", "", PACKAGE_VERSION, 0,
             "Adam, with weight decay as part of the gradient");

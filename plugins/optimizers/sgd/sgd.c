#include "plugins/common/plugin.h"
#include "plugins/optimizers/common/optimizer.h"

#include <config.h>

static const levin_option options[] = {
    LR_OPTION,
    {"weight-decay", LEVIN_OPTION_REAL, "0", "This times each weight is added to its gradient",
     "[0,)"},
    {"momentum", LEVIN_OPTION_REAL, "0", "How much of the last step's direction is kept", "[0,)"},
    {"nesterov", LEVIN_OPTION_BOOLEAN, "false", "Use Nesterov's form of momentum", NULL},
};

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    static const char *const names[] = {"momentum_buffer", NULL};
    const double momentum = host->option(host, "momentum")->real;
    const int64_t nesterov = host->option(host, "nesterov")->integer;
    if (nesterov && momentum == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--optimizer.nesterov needs momentum. Add --optimizer.momentum=0.9.");
    const levin_op update_op = {.code = LEVIN_OP_SGD, .ints[0] = nesterov, .reals[2] = momentum};
    return optimizer_create(host, update_op, names, self, error);
}

DEFINE_PLUGIN(optimizer_table, WITH_OPTIONS(options), .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_OPTIMIZER, "sgd", "", PACKAGE_VERSION, 0,
             "Stochastic gradient descent, with optional momentum");

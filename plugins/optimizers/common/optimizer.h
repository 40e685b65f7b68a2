/* What the built-in optimizers share. Each is one operation of the accelerator, so it runs
 * wherever the weights are. */
#ifndef LEVIN_OPTIMIZERS_COMMON_H
#define LEVIN_OPTIMIZERS_COMMON_H

#include <levin/optimizer.h>
#include <stdlib.h>

#define LR_OPTION                                                                                  \
    {                                                                                              \
        "lr", LEVIN_OPTION_REAL, "0.001", "The learning rate", "[0,)"                              \
    }

#define ADAM_OPTIONS(decay, decay_help)                                                            \
    {                                                                                              \
        LR_OPTION, {"weight-decay", LEVIN_OPTION_REAL, decay, decay_help, "[0,)"},                 \
            {"betas", LEVIN_OPTION_REAL | LEVIN_OPTION_LIST, "0.9,0.999",                          \
             "How much of the mean gradient, and of its square, each step keeps", "[0,1)"},        \
            {"eps", LEVIN_OPTION_REAL, "1e-8", "Added to the denominator", "[0,)"},                \
    }

/* `update_op` has the operation's code and the attributes that no step changes. The optimizer keeps
 * a state tensor for each of `names`, which ends with NULL; but SGD only if it has momentum. */
levin_status optimizer_create(const levin_host *host, levin_op update_op, const char *const *names,
                              void **self, levin_error *error);
levin_status adam_create(const levin_host *host, int decoupled, void **self, levin_error *error);

extern const levin_optimizer optimizer_table;

#endif

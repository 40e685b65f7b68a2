/* --param-groups: the learning rate and the weight decay of each parameter. */
#ifndef LEVIN_CORE_PARAM_GROUPS_H
#define LEVIN_CORE_PARAM_GROUPS_H

#include "core/compiler/model.h"
#include "core/config/config.h"

typedef struct parameter_settings {
    double lr_factor;
    double weight_decay;  /* NaN for the optimizer's own. */
    double learning_rate; /* Of the step under way. */
} parameter_settings;

/* Allocates an entry for each parameter, or none if the run has no groups. The caller frees
 * `*settings`, even after a failure. */
levin_status param_groups_resolve(const struct param_groups_config *config, const model_spec *spec,
                                  parameter_settings **settings, levin_error *error);

#endif

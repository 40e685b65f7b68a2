/* From the options of the loss and the metrics, to what the model is built with. */
#ifndef LEVIN_CORE_LOSS_OPTIONS_H
#define LEVIN_CORE_LOSS_OPTIONS_H

#include "core/trainer/model_classes.h"

/* Before the model is built. */
void loss_options_describe(model_data *data, const run_config *config);
/* After it, and before it is planned: fills in the class weights. For `balanced` it counts the
 * training samples, and records that as --class-counts, which a checkpoint then supplies. */
levin_status loss_options_complete(const model_spec *spec, const model_classes *classes,
                                   const data_module *data, levin_error *error);

#endif

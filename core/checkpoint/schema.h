/* The data that a model was built for, as the JSON of a checkpoint's levin.schema. With it, a
 * checkpoint's model is built again without any data, or for data that lacks the labels. */
#ifndef LEVIN_CORE_CHECKPOINT_SCHEMA_H
#define LEVIN_CORE_CHECKPOINT_SCHEMA_H

#include "core/compiler/model.h"

#include <jansson.h>

/* NULL for want of memory. */
json_t *schema_to_json(const model_data *data);
/* Returns whether it is well formed. Either way, the caller frees `data->fields`. */
bool schema_from_json(json_t *json, model_data *data);

#endif

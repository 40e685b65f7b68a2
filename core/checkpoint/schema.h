/* The data that a model was built for, as the JSON of a checkpoint's levin.schema. With it, a
 * checkpoint's model is built again without any data, or for data that lacks the labels. */
#ifndef LEVIN_CORE_CHECKPOINT_SCHEMA_H
#define LEVIN_CORE_CHECKPOINT_SCHEMA_H

#include "core/compiler/model.h"

#include <jansson.h>

/* NULL for want of memory. */
json_t *schema_to_json(const model_data *data);
/* Returns LEVIN_INVALID, with no message, if it is malformed. The caller frees `data->fields`, even
 * after a failure. */
levin_status schema_from_json(json_t *json, model_data *data, levin_error *error);

#endif

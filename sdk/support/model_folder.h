/* Reads the folders that `transformers` saves: JSON files such as config.json, and weights in
 * model.safetensors or in the shards that model.safetensors.index.json lists. Link
 * $(SAFETENSORS_LIBS). */
#ifndef LEVIN_SUPPORT_MODEL_FOLDER_H
#define LEVIN_SUPPORT_MODEL_FOLDER_H

#include "sdk/support/safetensors.h"

#include <stdbool.h>

#define MODEL_FOLDER_CONFIG "config.json"
#define MODEL_FOLDER_WEIGHTS "model.safetensors"
#define MODEL_FOLDER_INDEX "model.safetensors.index.json"

enum { MODEL_FOLDER_MAX_JSON = 16 << 20, MODEL_FOLDER_MAX_SHARDS = 512 };

bool model_folder_has(const char *folder, const char *name);

/* Reads a file that holds a JSON object. `*object` is NULL after a failure. */
levin_status model_folder_read(const char *folder, const char *name, json_t **object,
                               levin_error *error);

/* Makes an object whose keys are the shards that the folder's index lists. Each is the name of a
 * safetensors file in the folder itself. */
levin_status model_folder_list_shards(const char *folder, json_t **shards, levin_error *error);

/* Opens the folder's weights as if they were one file. */
levin_status model_folder_open_weights(safetensors *weights, const char *folder,
                                       levin_error *error);

#endif

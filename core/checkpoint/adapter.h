/* LoRA's part in `levin export`. */
#ifndef LEVIN_CORE_CHECKPOINT_ADAPTER_H
#define LEVIN_CORE_CHECKPOINT_ADAPTER_H

#include "core/checkpoint/checkpoint.h"

#define ADAPTER_CONFIG "adapter_config.json"
#define ADAPTER_WEIGHTS "adapter_model.safetensors"

/* Adds a weight's adapters to its values: W += (alpha / rank) B A. */
levin_status adapter_merge(const export_request *request, uint32_t parameter, float *values,
                           levin_error *error);
/* Writes PEFT's adapter_config.json into the output folder. */
levin_status adapter_write_config(const export_request *request, levin_error *error);

#endif

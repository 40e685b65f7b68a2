/* --prompt as token ids, and the input for which a model is built to continue it. */
#ifndef LEVIN_CORE_PROMPT_H
#define LEVIN_CORE_PROMPT_H

#include "core/data/data_module.h"

#define TOKENS_FIELD "input_ids"

/* Starts zeroed. */
typedef struct prompt {
    buffer ids;        /* int32_t, and at least one. Without a tokenizer, each is a byte. */
    levin_field field; /* The model's one input, if `prompt_describe` chose that. */
} prompt;

static inline bool config_generates(const run_config *config)
{
    return config->command == LEVIN_COMMAND_PREDICT && config->prompt;
}

/* `tokenizer` may be NULL. */
levin_status prompt_encode(prompt *self, const run_config *config,
                           const levin_tokenizer_ref *tokenizer, levin_error *error);

/* A language model generates from one field of variable length, so that it can keep keys and
 * values. If this model can, changes `*data` to that and returns true. Any other model generates
 * from the input that it was trained on. */
bool prompt_describe(prompt *self, const data_module *module, const instance *model,
                     const instance *accelerator, model_data *data);

/* The index of TOKENS_FIELD, or `field_count`. */
uint32_t prompt_find_field(const model_data *data);

#endif

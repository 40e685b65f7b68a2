/* `levin tokenize`: writes what the data plugin would give a model. For --output=FILE.npy or .bin
 * that is the whole stream of tokens, and for FILE.jsonl a line for each sample. */
#ifndef LEVIN_CORE_TOKENIZE_H
#define LEVIN_CORE_TOKENIZE_H

#include "core/data/data_module.h"

/* Whether the output has samples, whose length is the model's to decide. */
bool tokenize_needs_model(const run_config *config);
/* The data module has its tokenizer and its first plugin. `model` may be NULL if it is not needed.
 * Sets `*tokens` to the number of input ids written. */
levin_status tokenize(data_module *data, const instance *model, int64_t *tokens,
                      levin_error *error);

#endif

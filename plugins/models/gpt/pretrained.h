/* Imports and exports GPT-2 as the folders of `transformers`' from_pretrained and save_pretrained.
 * config.json maps to the model's options, and settings that would change the computation are
 * refused. The core reads and writes the weights. */
#ifndef LEVIN_GPT_PRETRAINED_H
#define LEVIN_GPT_PRETRAINED_H

#include <levin/plugin.h>

typedef struct gpt {
    const levin_host *host;
    int64_t layers, heads, width, positions, vocab; /* Known once the model is built. */
} gpt;

/* If --init-weights is a folder, sets the model's options from its config.json. */
levin_status gpt_create(const levin_host *host, void **self, levin_error *error);
void gpt_destroy(void *self);

const char *gpt_import_name(void *self, const char *name);
levin_status gpt_export_folder(void *self, const char *folder, levin_error *error);

#endif

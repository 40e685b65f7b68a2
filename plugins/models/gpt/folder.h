/* GPT-2 in and out of the folders that `transformers` reads and writes. */
#ifndef LEVIN_GPT_FOLDER_H
#define LEVIN_GPT_FOLDER_H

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

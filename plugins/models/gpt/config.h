/* Maps GPT-2's config.json to the plugin's options and back. A setting that would change the
 * computation is refused. */
#ifndef LEVIN_GPT_CONFIG_H
#define LEVIN_GPT_CONFIG_H

#include "plugins/models/common/language.h"

typedef struct gpt {
    pretrained files;
    int64_t layers, heads, width, positions, vocab; /* Known once the model is built. */
} gpt;

levin_status gpt_create(const levin_host *host, void **self, levin_error *error);

const char *gpt_import_name(void *self, const char *name);
levin_status gpt_export_folder(void *self, const char *folder, levin_error *error);

#endif

/* The files that transformers keeps beside tokenizer.json: the names of the special tokens, the ids
 * that end generation, and the chat template. Any of them may be missing. */
#ifndef LEVIN_TOKENIZER_SETTINGS_H
#define LEVIN_TOKENIZER_SETTINGS_H

#include "plugins/tokenizers/huggingface/document.h"

#define TOKENIZER_FILE "tokenizer.json"

/* Starts zeroed. */
typedef struct settings {
    json_t *special_tokens; /* An object of texts: "bos_token", "eos_token", ... */
    json_t *end_ids;        /* A list of numbers. */
    json_t *added_tokens;   /* A list like the one in tokenizer.json, which may repeat that. */
    buffer chat_template;   /* `data` is NULL if there is none. */
} settings;

/* `folder` is NULL for a tokenizer file on its own. */
levin_status settings_read(settings *self, const char *folder, levin_error *error);
void settings_free(settings *self);
/* Makes these files in `to` what they are in `from`, which may be NULL. */
levin_status settings_export(const char *from, const char *to, levin_error *error);
levin_status copy_into_folder(const char *path, const char *folder, const char *name,
                              levin_error *error);

#endif

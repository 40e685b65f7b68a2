/* The settings of a Llama, Mistral, Qwen2 or Qwen3, from the plugin's options and config.json. A
 * key that is left out has its default in `transformers`. */
#ifndef LEVIN_LLAMA_CONFIG_H
#define LEVIN_LLAMA_CONFIG_H

#include "plugins/models/common/language.h"

enum { LLAMA_MAX_HEAD_SIZE = 4096 };

/* Rotary positions. Wavelengths beyond `original_length / low` are stretched by `factor`, those
 * below `original_length / high` are kept, and those between are blended. */
typedef struct rope_config {
    double theta, factor;
    double original_length, low, high; /* All 0 to stretch every wavelength. */
} rope_config;

typedef struct llama {
    pretrained files;
    int64_t layers, heads, kv_heads, head_size, width, mlp_width, vocab;
    int64_t window;  /* The keys that a query sees, counting its own; 0 for all earlier ones. */
    int64_t padding; /* The token whose embedding gets no gradient, or -1. */
    bool tied, qkv_bias, output_bias, mlp_bias, qk_norm;
    double epsilon, dropout;
    rope_config rope;
} llama;

levin_status llama_create(const levin_host *host, void **self, levin_error *error);
/* Fills in the settings, once a checkpoint has had its say. */
levin_status llama_configure(llama *self, int64_t vocab, levin_error *error);

const char *llama_import_name(void *self, const char *name);
levin_status llama_export_folder(void *self, const char *folder, levin_error *error);

#endif

#include "plugins/models/gpt/config.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define GPT2_VOCAB 50257

static const pretrained_format format = {{"gpt", "gpt2"}, {"gpt2"}, gpt_import_name};

/* A size that a configuration leaves out is that of the smallest GPT-2, as in `transformers`. */
static const struct {
    const char *key, *option;
    int64_t fallback;
} sizes[] = {
    {"n_layer", "layers", 12},
    {"n_head", "heads", 12},
    {"n_embd", "width", 768},
    {"n_positions", "positions", 1024},
    {"vocab_size", "vocab", GPT2_VOCAB},
};

/* Settings that affect the computation, with the values that this model supports. An export writes
 * the first of each. */
static const char supported_settings[] =
    "{\"model_type\": [\"gpt2\"],"
    " \"activation_function\": [\"gelu_new\", \"gelu_pytorch_tanh\","
    "                           \"gelu_fast\"],"
    " \"layer_norm_epsilon\": [1e-5],"
    " \"scale_attn_weights\": [true],"
    " \"scale_attn_by_inverse_layer_idx\": [false],"
    " \"add_cross_attention\": [false],"
    " \"tie_word_embeddings\": [true],"
    " \"pruned_heads\": [{}],"
    " \"n_inner\": [null]}";

static levin_status check_settings(const pretrained *files, int64_t width, levin_error *error)
{
    json_t *supported = json_loads(supported_settings, 0, NULL);
    if (json_array_append_new(json_object_get(supported, "n_inner"), json_integer(4 * width)) == 0)
        return pretrained_check(files, files->config, supported, error);
    json_decref(supported);
    return out_of_memory(error);
}

levin_status gpt_create(const levin_host *host, void **opaque, levin_error *error)
{
    gpt *self = *opaque = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    pretrained *files = &self->files;
    LEVIN_TRY(pretrained_open(files, host, &format, error));
    if (!files->config)
        return LEVIN_OK;
    for (size_t i = 0; i < LEVIN_COUNT(sizes); i++)
        LEVIN_TRY(
            pretrained_set_size(files, sizes[i].option, sizes[i].key, sizes[i].fallback, error));
    const int64_t width = pretrained_size(files, "width", 0);
    const int64_t positions = pretrained_size(files, "positions", 0);
    LEVIN_TRY(check_settings(files, width, error));
    LEVIN_TRY(language_set_defaults(files, positions, width, error));
    return pretrained_default(files, "model.context", (double)positions, error);
}

const char *gpt_import_name(void *self, const char *name)
{
    (void)self;
    static const char prefix[] = "transformer.";
    if (strncmp(name, prefix, sizeof prefix - 1) == 0)
        name += sizeof prefix - 1;
    /* Skipped: the causal masks, and the output layer, which is tied to wte. */
    const bool extra = fnmatch("h.*.attn.bias", name, 0) == 0 ||
                       fnmatch("h.*.attn.masked_bias", name, 0) == 0 ||
                       strcmp(name, "lm_head.weight") == 0;
    return extra ? NULL : name;
}

/* Returns NULL when memory runs out. */
static json_t *make_config(const gpt *self)
{
    /* GPT-2's tokenizer ends a text with its last token. Other vocabularies have no such token. */
    json_t *end = self->vocab == GPT2_VOCAB ? json_integer(GPT2_VOCAB - 1) : json_null();
    json_t *first = pretrained_get(self->files.config, "bos_token_id");
    json_t *last = pretrained_get(self->files.config, "eos_token_id");
    json_t *config =
        json_pack("{s[s] sI sI sI sI sI sf sf sf sO sO}", "architectures", "GPT2LMHeadModel",
                  "n_layer", (json_int_t)self->layers, "n_head", (json_int_t)self->heads, "n_embd",
                  (json_int_t)self->width, "n_positions", (json_int_t)self->positions, "vocab_size",
                  (json_int_t)self->vocab, "attn_pdrop", 0.0, "embd_pdrop", 0.0, "resid_pdrop", 0.0,
                  "bos_token_id", first ? first : end, "eos_token_id", last ? last : end);
    json_t *supported = json_loads(supported_settings, 0, NULL), *allowed;
    bool complete = supported != NULL;
    const char *key;
    json_object_foreach(supported, key, allowed)
    {
        complete &= json_object_set(config, key, json_array_get(allowed, 0)) == 0;
    }
    json_decref(supported);
    json_decref(end);
    if (complete)
        return config;
    json_decref(config);
    return NULL;
}

levin_status gpt_export_folder(void *self, const char *folder, levin_error *error)
{
    return pretrained_export(self, folder, make_config(self), error);
}

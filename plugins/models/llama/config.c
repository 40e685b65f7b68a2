#include "plugins/models/llama/config.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LLAMA, MISTRAL, QWEN2, QWEN3 };

static const pretrained_format format = {
    {"llama"},
    {[LLAMA] = "llama", [MISTRAL] = "mistral", [QWEN2] = "qwen2", [QWEN3] = "qwen3"},
    llama_import_name};

/* Each family's defaults. A 0 follows from other sizes. */
static const struct {
    int64_t vocab, mlp_width, kv_heads, head_size, positions;
} families[] = {[LLAMA] = {32000, 11008, 0, 0, 2048},
                [MISTRAL] = {32000, 14336, 8, 0, 131072},
                [QWEN2] = {151936, 22016, 32, 0, 32768},
                [QWEN3] = {151936, 22016, 32, 128, 32768}};

static const char supported_settings[] =
    "{\"model_type\": [\"llama\", \"mistral\", \"qwen2\", \"qwen3\"],"
    " \"hidden_act\": [\"silu\", \"swish\"],"
    " \"partial_rotary_factor\": [1, null],"
    " \"rope_interleaved\": [false],"
    " \"use_sliding_window\": [false, null],"
    " \"is_causal\": [true, null],"
    " \"tie_word_embeddings\": [true, false],"
    " \"attention_bias\": [true, false],"
    " \"mlp_bias\": [true, false]}";

static const char supported_rope[] = "{\"rope_type\": [\"default\", \"linear\", \"llama3\"],"
                                     " \"type\": [\"default\", \"linear\", \"llama3\"],"
                                     " \"partial_rotary_factor\": [1, null]}";

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static bool is_set(const llama *self, const char *key)
{
    return json_is_true(json_object_get(self->files.config, key));
}

static int family_of(const llama *self)
{
    int family = QWEN3;
    while (family != LLAMA &&
           !is_text(json_object_get(self->files.config, "model_type"), format.model_types[family]))
        family--;
    return family;
}

static levin_status read_integer(const llama *self, const char *key, int64_t least, int64_t most,
                                 int64_t *value, levin_error *error)
{
    const json_t *given = pretrained_get(self->files.config, key);
    *value = given ? json_integer_value(given) : *value;
    if (given && (!json_is_integer(given) || *value < least || *value > most))
        return levin_fail(error, LEVIN_INVALID,
                          "%s: %s must be a whole number from %" PRId64 " to %" PRId64 ".",
                          self->files.path, key, least, most);
    return LEVIN_OK;
}

static levin_status read_positions(const llama *self, int64_t *positions, levin_error *error)
{
    *positions = families[family_of(self)].positions;
    return read_integer(self, "max_position_embeddings", 1, INT32_MAX, positions, error);
}

/* Version 5 of `transformers` has "rope_parameters" for "rope_scaling" and "rope_theta". */
static levin_status read_rope(llama *self, levin_error *error)
{
    const json_t *config = self->files.config;
    const char *key = pretrained_get(config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const json_t *given = pretrained_get(config, key);
    if (given && !json_is_object(given))
        return levin_fail(error, LEVIN_INVALID, "%s: %s is not an object.", self->files.path, key);
    LEVIN_TRY(pretrained_check(&self->files, given, json_loads(supported_rope, 0, NULL), error));
    rope_config *rope = &self->rope;
    *rope = (rope_config){.theta = 10000, .factor = 1};
    LEVIN_TRY(pretrained_real(&self->files, config, "rope_theta", 1, 1e30, &rope->theta, error));
    LEVIN_TRY(pretrained_real(&self->files, given, "rope_theta", 1, 1e30, &rope->theta, error));
    const json_t *type = json_object_get(given, "rope_type");
    type = type ? type : json_object_get(given, "type");
    if (!type || is_text(type, "default"))
        return LEVIN_OK;
    rope->factor = 0;
    LEVIN_TRY(pretrained_real(&self->files, given, "factor", 1e-3, 1e9, &rope->factor, error));
    if (is_text(type, "linear"))
        return LEVIN_OK;
    int64_t positions = 0;
    LEVIN_TRY(read_positions(self, &positions, error));
    rope->original_length = (double)positions;
    key = "original_max_position_embeddings";
    LEVIN_TRY(
        pretrained_real(&self->files, given, key, 1, INT32_MAX, &rope->original_length, error));
    LEVIN_TRY(
        pretrained_real(&self->files, config, key, 1, INT32_MAX, &rope->original_length, error));
    LEVIN_TRY(
        pretrained_real(&self->files, given, "low_freq_factor", 1e-3, 1e9, &rope->low, error));
    return pretrained_real(&self->files, given, "high_freq_factor", rope->low + 1e-3, 1e9,
                           &rope->high, error);
}

static levin_status check_settings(const llama *self, levin_error *error)
{
    const pretrained *files = &self->files;
    LEVIN_TRY(
        pretrained_check(files, files->config, json_loads(supported_settings, 0, NULL), error));
    const json_t *types = json_object_get(files->config, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++)
        if (!is_text(json_array_get(types, i), "full_attention"))
            return levin_fail(error, LEVIN_INVALID,
                              "%s has layer_types other than \"full_attention\", which model llama "
                              "does not support.",
                              files->path);
    return LEVIN_OK;
}

static levin_status set_options(const llama *self, levin_error *error)
{
    const pretrained *files = &self->files;
    const int family = family_of(self);
    LEVIN_TRY(pretrained_set_size(files, "layers", "num_hidden_layers", 32, error));
    LEVIN_TRY(pretrained_set_size(files, "heads", "num_attention_heads", 32, error));
    LEVIN_TRY(pretrained_set_size(files, "width", "hidden_size", 4096, error));
    LEVIN_TRY(pretrained_set_size(files, "vocab", "vocab_size", families[family].vocab, error));
    LEVIN_TRY(pretrained_set_size(files, "mlp-width", "intermediate_size",
                                  families[family].mlp_width, error));
    const char *key = "num_key_value_heads";
    const bool one_each = family == LLAMA || json_is_null(json_object_get(files->config, key));
    LEVIN_TRY(pretrained_set_size(
        files, "kv-heads", key,
        one_each ? pretrained_size(files, "heads", 0) : families[family].kv_heads, error));
    LEVIN_TRY(files->host->set_option(files->host, "model.tie-embeddings",
                                      is_set(self, "tie_word_embeddings") ? "true" : "false",
                                      error));
    int64_t positions = 0;
    LEVIN_TRY(read_positions(self, &positions, error));
    return language_set_defaults(files, positions, pretrained_size(files, "width", 0), error);
}

levin_status llama_create(const levin_host *host, void **opaque, levin_error *error)
{
    llama *self = *opaque = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    LEVIN_TRY(pretrained_open(&self->files, host, &format, error));
    if (!self->files.config)
        return LEVIN_OK;
    LEVIN_TRY(check_settings(self, error));
    LEVIN_TRY(set_options(self, error));
    /* A setting at fault is reported before the data is read. */
    return llama_configure(self, pretrained_size(&self->files, "vocab", 0), error);
}

static levin_status read_sizes(llama *self, levin_error *error)
{
    const pretrained *files = &self->files;
    self->layers = pretrained_size(files, "layers", 0);
    self->heads = pretrained_size(files, "heads", 0);
    self->kv_heads = pretrained_size(files, "kv-heads", self->heads);
    self->width = pretrained_size(files, "width", 0);
    self->mlp_width = pretrained_size(files, "mlp-width", (self->width + 11) / 12 * 32);
    self->tied = pretrained_size(files, "tie-embeddings", 0);
    self->head_size = families[family_of(self)].head_size;
    LEVIN_TRY(read_integer(self, "head_dim", 2, LLAMA_MAX_HEAD_SIZE, &self->head_size, error));
    if (self->head_size == 0 && self->width % self->heads != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--model.heads=%" PRId64 " does not divide --model.width=%" PRId64 ".",
                          self->heads, self->width);
    if (self->heads % self->kv_heads != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--model.kv-heads=%" PRId64 " does not divide --model.heads=%" PRId64 ".",
                          self->kv_heads, self->heads);
    self->head_size = self->head_size ? self->head_size : self->width / self->heads;
    if (self->head_size % 2 != 0 || self->head_size > LLAMA_MAX_HEAD_SIZE)
        return levin_fail(error, LEVIN_INVALID,
                          "a head would have %" PRId64 " values, but rotary positions need an even "
                          "number up to %d. Check the width and the heads.",
                          self->head_size, LLAMA_MAX_HEAD_SIZE);
    return LEVIN_OK;
}

levin_status llama_configure(llama *self, int64_t vocab, levin_error *error)
{
    const json_t *config = self->files.config;
    const int family = family_of(self);
    self->vocab = vocab;
    LEVIN_TRY(read_sizes(self, error));
    self->output_bias = (family == LLAMA || family == QWEN3) && is_set(self, "attention_bias");
    self->qkv_bias = family == QWEN2 || self->output_bias;
    self->mlp_bias = family == LLAMA && is_set(self, "mlp_bias");
    self->qk_norm = family == QWEN3;

    self->window = family == MISTRAL && !json_object_get(config, "sliding_window") ? 4096 : 0;
    if (family == MISTRAL)
        LEVIN_TRY(read_integer(self, "sliding_window", 1, INT32_MAX, &self->window, error));
    int64_t padding = vocab;
    LEVIN_TRY(read_integer(self, "pad_token_id", -vocab, vocab - 1, &padding, error));
    self->padding = padding == vocab ? -1 : (padding + vocab) % vocab;
    self->epsilon = 1e-6;
    self->dropout = 0;
    LEVIN_TRY(
        pretrained_real(&self->files, config, "rms_norm_eps", 1e-30, 1, &self->epsilon, error));
    LEVIN_TRY(
        pretrained_real(&self->files, config, "attention_dropout", 0, 0.99, &self->dropout, error));
    return read_rope(self, error);
}

const char *llama_import_name(void *opaque, const char *name)
{
    const llama *self = opaque;
    /* Skipped: the rotary frequencies that old files hold, and an output layer that is tied. */
    const bool extra = fnmatch("*.rotary_emb.inv_freq", name, 0) == 0 ||
                       (self->tied && strcmp(name, "lm_head.weight") == 0);
    return extra ? NULL : name;
}

levin_status llama_export_folder(void *opaque, const char *folder, levin_error *error)
{
    const llama *self = opaque;
    if (self->files.config)
        return pretrained_export(&self->files, folder, json_object(), error);
    json_t *config = json_pack(
        "{ss s[s] sI sI sI sI sI sI sI sb sf sf sn sn}", "model_type", "llama", "architectures",
        "LlamaForCausalLM", "num_hidden_layers", (json_int_t)self->layers, "num_attention_heads",
        (json_int_t)self->heads, "num_key_value_heads", (json_int_t)self->kv_heads, "hidden_size",
        (json_int_t)self->width, "intermediate_size", (json_int_t)self->mlp_width, "vocab_size",
        (json_int_t)self->vocab, "max_position_embeddings", (json_int_t)language_context(opaque),
        "tie_word_embeddings", self->tied, "rms_norm_eps", self->epsilon, "rope_theta",
        self->rope.theta, "bos_token_id", "eos_token_id");
    return pretrained_export(&self->files, folder, config, error);
}

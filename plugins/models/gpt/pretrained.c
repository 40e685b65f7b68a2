#include "plugins/models/gpt/pretrained.h"

#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_CONFIG_BYTES (1 << 20)
#define GPT2_VOCAB 50257

/* A size that a configuration leaves out is that of the smallest GPT-2, as in `transformers`. */
static const struct {
    const char *key, *option;
    json_int_t fallback;
} sizes[] = {
    {"n_layer", "model.layers", 12},
    {"n_head", "model.heads", 12},
    {"n_embd", "model.width", 768},
    {"n_positions", "model.positions", 1024},
    {"vocab_size", "model.vocab", GPT2_VOCAB},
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

#define JSON_STYLE (JSON_ENCODE_ANY | JSON_REAL_PRECISION(12))

static levin_status check_setting(const char *path, const char *key, const json_t *given,
                                  const json_t *allowed, levin_error *error)
{
    for (size_t i = 0; i < json_array_size(allowed); i++)
        if (json_equal(given, json_array_get(allowed, i)))
            return LEVIN_OK;
    char *actual = json_dumps(given, JSON_STYLE);
    char *wanted = json_dumps(json_array_get(allowed, 0), JSON_STYLE);
    levin_error_set(error, "%s sets %s to %.200s, but model gpt supports only %s.", path, key,
                    actual ? actual : "another value", wanted ? wanted : "GPT-2's");
    free(actual);
    free(wanted);
    return LEVIN_INVALID;
}

static levin_status check_settings(const char *path, const json_t *config, int64_t width,
                                   levin_error *error)
{
    json_t *supported = json_loads(supported_settings, 0, NULL);
    levin_status status = LEVIN_OK;
    if (json_array_append_new(json_object_get(supported, "n_inner"), json_integer(4 * width)) != 0)
        status = out_of_memory(error);
    const char *key;
    json_t *allowed;
    json_object_foreach(supported, key, allowed)
    {
        const json_t *given = json_object_get(config, key);
        if (given && status == LEVIN_OK)
            status = check_setting(path, key, given, allowed, error);
    }
    json_decref(supported);
    return status;
}

static levin_status apply_sizes(const levin_host *host, const char *path, const json_t *config,
                                levin_error *error)
{
    for (size_t i = 0; i < LEVIN_COUNT(sizes); i++) {
        const json_t *given = json_object_get(config, sizes[i].key);
        char text[24];
        (void)snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT,
                       given ? json_integer_value(given) : sizes[i].fallback);
        if (given && !json_is_integer(given))
            return levin_fail(error, LEVIN_INVALID, "%s: %s is not a whole number.", path,
                              sizes[i].key);
        levin_error cause;
        if (host->set_option(host, sizes[i].option, text, &cause) != LEVIN_OK)
            return levin_fail(error, LEVIN_INVALID, "%s sets %s to %s: %s", path, sizes[i].key,
                              text, cause.message);
    }
    if (host->option(host, "context")->source != LEVIN_FROM_DEFAULT)
        return LEVIN_OK;
    return host->set_option(host, "model.context", host->option(host, "positions")->text, error);
}

static levin_status read_config(const char *path, json_t **config, levin_error *error)
{
    int descriptor;
    uint64_t size;
    LEVIN_TRY(file_open(path, &descriptor, &size, error));
    json_error_t parse_error = {.line = 1, .text = "it is over 1 MiB"};
    FILE *file = fdopen(descriptor, "r");
    if (!file) {
        close(descriptor);
        return out_of_memory(error);
    }
    *config = size <= MAX_CONFIG_BYTES ? json_loadf(file, 0, &parse_error) : NULL;
    (void)fclose(file);
    if (!*config)
        return levin_fail(error, LEVIN_INVALID, "%s, line %d: %s.", path, parse_error.line,
                          parse_error.text);
    if (!json_is_object(*config))
        return levin_fail(error, LEVIN_INVALID, "%s does not hold a JSON object.", path);
    return LEVIN_OK;
}

levin_status gpt_create(const levin_host *host, void **self, levin_error *error)
{
    gpt *created = calloc(1, sizeof *created);
    if (!created)
        return out_of_memory(error);
    created->host = host;
    *self = created;

    const char *folder = host->run_option(host, "init-weights")->text;
    struct stat info;
    if (!folder || stat(folder, &info) != 0 || !S_ISDIR(info.st_mode))
        return LEVIN_OK;
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, folder, "config.json", error));
    json_t *config = NULL;
    levin_status status = read_config(path, &config, error);
    if (status == LEVIN_OK)
        status = apply_sizes(host, path, config, error);
    if (status == LEVIN_OK)
        status = check_settings(path, config, host->option(host, "width")->integer, error);
    json_decref(config);
    return status;
}

void gpt_destroy(void *self)
{
    free(self);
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
    json_t *config =
        json_pack("{s[s] sI sI sI sI sI sf sf sf sO sO}", "architectures", "GPT2LMHeadModel",
                  "n_layer", (json_int_t)self->layers, "n_head", (json_int_t)self->heads, "n_embd",
                  (json_int_t)self->width, "n_positions", (json_int_t)self->positions, "vocab_size",
                  (json_int_t)self->vocab, "attn_pdrop", 0.0, "embd_pdrop", 0.0, "resid_pdrop", 0.0,
                  "bos_token_id", end, "eos_token_id", end);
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

static bool describes_gpt2(const char *path)
{
    json_t *config = NULL;
    levin_error ignored;
    const bool readable = read_config(path, &config, &ignored) == LEVIN_OK;
    const char *type = readable ? json_string_value(json_object_get(config, "model_type")) : NULL;
    const bool result = type && strcmp(type, "gpt2") == 0;
    json_decref(config);
    return result;
}

/* Refuses to overwrite files in a folder that does not already hold a GPT-2. */
static levin_status check_overwrite(const char *folder, const char *config, levin_error *error)
{
    static const char *const names[] = {"config.json", "model.safetensors"};
    if (describes_gpt2(config))
        return LEVIN_OK;
    for (size_t i = 0; i < LEVIN_COUNT(names); i++) {
        char path[PATH_MAX];
        struct stat info;
        LEVIN_TRY(path_join(path, folder, names[i], error));
        if (lstat(path, &info) == 0)
            return levin_fail(error, LEVIN_INVALID,
                              "export would replace %s, and the folder is not a GPT-2's. Move the "
                              "file away, or choose another --output.",
                              path);
    }
    return LEVIN_OK;
}

levin_status gpt_export_folder(void *self, const char *folder, levin_error *error)
{
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, folder, "config.json", error));
    LEVIN_TRY(check_overwrite(folder, path, error));
    json_t *config = make_config(self);
    char *text = config ? json_dumps(config, JSON_STYLE | JSON_INDENT(2) | JSON_SORT_KEYS) : NULL;
    const levin_status status =
        text ? file_replace(path, text, strlen(text), error) : out_of_memory(error);
    free(text);
    json_decref(config);
    return status;
}

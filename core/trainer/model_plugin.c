/* Chooses the plugin for --model, and identifies the file that the option may name. */
#include "core/checkpoint/adapter.h"
#include "core/checkpoint/hub.h"
#include "core/trainer/plugin_set.h"
#include "sdk/support/files.h"
#include "sdk/support/model_folder.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static levin_status recognises(instance *candidate, void *path, levin_error *error)
{
    const levin_model *model = candidate->table;
    if (model->recognise(candidate->self, path))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_UNSUPPORTED, "it is not this format.");
}

static bool reads_files(const void *table)
{
    return ((const levin_model *)table)->recognise != NULL;
}

static levin_status refuse_folder(const char *folder, levin_error *error)
{
    json_t *config = NULL;
    LEVIN_TRY(model_folder_read(folder, MODEL_FOLDER_CONFIG, &config, error));
    /* `timm` has another key than `transformers`. */
    const char *key = json_object_get(config, "architecture") ? "architecture" : "model_type";
    const char *type = json_string_value(json_object_get(config, key));
    levin_error_set(error,
                    "%s/" MODEL_FOLDER_CONFIG " has the %s \"%.100s\", which no model "
                    "plugin implements; `levin plugins` lists them. Save the model with "
                    "torch.export.save, and give that file to --model.",
                    folder, key, type ? type : "");
    json_decref(config);
    return LEVIN_INVALID;
}

/* Whether it has the form ORG/NAME. */
static bool may_be_hub_name(const char *text)
{
    return fnmatch("*/?*", text, FNM_PATHNAME | FNM_PERIOD) == 0 && text[0] != '/' &&
           !strchr(text, ':');
}

/* A plugin's name wins over a file of that name, which can be written ./NAME. A plugin may also
 * recognise something that is no path, which then has a colon in it. */
levin_status plugin_set_find_model(plugin_set *self, const run_config *config, levin_error *error)
{
    const plugin_context *context = &self->context;
    LEVIN_TRY(hub_fetch(context, "model", false, error));
    const char *text = config->model.text;
    const int cause = access(text, R_OK) == 0 ? 0 : errno;
    if (registry_lookup(context->plugins, LEVIN_KIND_MODEL, text) ||
        (cause == ENOENT && !strpbrk(text, "./:")))
        return instance_open(context, LEVIN_KIND_MODEL, text, &self->model, error);
    if (cause == ENOENT && config->model.source == LEVIN_FROM_USER && may_be_hub_name(text))
        return levin_fail(error, LEVIN_INVALID,
                          "cannot read --model=%s: %s. For a model on the Hugging Face hub, give "
                          "--model=hf:%s.",
                          text, strerror(cause), text);
    if (cause && !strchr(text, ':'))
        return levin_fail(error, LEVIN_INVALID, "cannot read --model=%s: %s.%s", text,
                          strerror(cause),
                          config->model.source == LEVIN_FROM_CHECKPOINT
                              ? " The checkpoint has only its weights; say where it is now."
                              : "");
    const levin_status status = instance_choose_among(
        context, LEVIN_KIND_MODEL, reads_files, recognises, (void *)text, &self->model, error);
    if (status != LEVIN_UNSUPPORTED)
        return status;
    if (model_folder_has(text, MODEL_FOLDER_CONFIG))
        return refuse_folder(text, error);
    if (model_folder_has(text, ADAPTER_CONFIG))
        return levin_fail(error, LEVIN_INVALID,
                          "--model=%s holds LoRA's adapters alone. Give the run that trained them "
                          "to --ckpt-path, or merge them into their model: `levin export` without "
                          "--adapter, or PEFT's merge_and_unload.",
                          text);
    return levin_fail(error, LEVIN_INVALID,
                      "no model plugin recognises --model=%s. Save a PyTorch model with "
                      "torch.export.save; give weights alone to --init-weights. `levin plugins` "
                      "lists the formats.",
                      text);
}

levin_status plugin_set_hash_model(const plugin_set *self, const run_config *config,
                                   uint64_t *checksum, levin_error *error)
{
    const char *path = config->model.text;
    struct stat about;
    *checksum = 0;
    if (registry_lookup(self->context.plugins, LEVIN_KIND_MODEL, path) || stat(path, &about) != 0 ||
        !S_ISREG(about.st_mode))
        return LEVIN_OK;
    int file = -1;
    uint64_t size = 0;
    LEVIN_TRY(file_open(path, &file, &size, error));
    const levin_status status = checkpoint_hash_file(file, path, size, checksum, error);
    close(file);
    return status;
}

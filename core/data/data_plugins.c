/* Chooses the data plugin for each of --data, --val-data and --test-data. */
#include "core/data/data_module.h"

#include "sdk/support/formats.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static const char *const OPTION_NAMES[] = {"data", "val-data", "test-data"};

static levin_status recognises(instance *candidate, void *path, levin_error *error)
{
    const levin_data *data = candidate->table;
    if (data->recognise && data->recognise(candidate->self, path))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_UNSUPPORTED, "it is not this format.");
}

/* A plugin's name wins over a file of that name, which can be written ./NAME. */
levin_status data_module_find_plugin(data_module *self, int32_t part, levin_error *error)
{
    const levin_value *value = data_option(self->config, part);
    const char *option = OPTION_NAMES[part], *text = value->text;
    instance **found = &self->plugins[part];
    if (registry_lookup(self->context->plugins, LEVIN_KIND_DATA, text))
        return instance_open(self->context, LEVIN_KIND_DATA, text, found, error);
    if (access(text, R_OK) != 0) {
        const int cause = errno;
        if (cause == ENOENT && !strpbrk(text, "./"))
            return instance_open(self->context, LEVIN_KIND_DATA, text, found, error);
        return levin_fail(error, LEVIN_INVALID, "cannot read --%s=%s: %s.%s", option, text,
                          strerror(cause),
                          value->source == LEVIN_FROM_CHECKPOINT
                              ? " The checkpoint was trained on it; say where it is now."
                              : "");
    }
    const levin_status status =
        instance_choose(self->context, LEVIN_KIND_DATA, recognises, (void *)text, found, error);
    if (status != LEVIN_UNSUPPORTED)
        return status;
    levin_error cause;
    if (format_refuse_foreign(text, &cause) == LEVIN_OK)
        levin_error_set(&cause,
                        "no data plugin recognises --%s=%s. `levin plugins` lists the formats.",
                        option, text);
    return levin_fail(error, LEVIN_INVALID, "%s%s", cause.message,
                      registry_left_out(LEVIN_KIND_DATA, NULL)
                          ? " This Levin was built without some readers; ./configure says which."
                          : "");
}

/* Only the plugin that learnt an encoding can apply it. `encoder` is its name, or NULL. */
static levin_status check_encoding(const data_module *self, const char *encoder, int part,
                                   levin_error *error)
{
    const instance *data = self->plugins[part];
    if (!encoder || !data || strcmp(data->identity->name, encoder) == 0)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "the model's inputs are encoded by the data plugin %s, but --%s=%s is for "
                      "%s, which cannot encode them alike. Give it in the training data's format.",
                      encoder, OPTION_NAMES[part], data_option(self->config, part)->text,
                      data->identity->name);
}

/* Parts of one format share a plugin, and with it whatever encoding it learnt in training. */
levin_status data_module_create_plugins(data_module *self, levin_error *error)
{
    const safetensors *checkpoint = self->source->checkpoint;
    LEVIN_TRY(tokenizer_open(&self->tokenizer, self->config, self->context, self->source, error));
    if (checkpoint && !self->config->trains && data_main_part(self->config) == LEVIN_PART_TRAIN &&
        self->config->command != LEVIN_COMMAND_TOKENIZE)
        return LEVIN_OK;
    LEVIN_TRY(data_module_find_plugin(self, LEVIN_PART_TRAIN, error));
    const char *encoder = checkpoint                             ? metadata_data_plugin(checkpoint)
                          : self->plugins[0]->plugin->save_state ? self->plugins[0]->identity->name
                                                                 : NULL;
    LEVIN_TRY(check_encoding(self, encoder, LEVIN_PART_TRAIN, error));
    LEVIN_TRY(resume_restore_plugin(self->source, self->plugins[0], error));
    for (int part = LEVIN_PART_VALIDATION; part <= LEVIN_PART_TEST; part++) {
        const char *text = data_option(self->config, part)->text;
        if (!text || (!registry_lookup(self->context->plugins, LEVIN_KIND_DATA, text) &&
                      recognises(self->plugins[0], (void *)text, error) == LEVIN_OK))
            continue;
        LEVIN_TRY(data_module_find_plugin(self, part, error));
        if (strcmp(self->plugins[part]->identity->name, self->plugins[0]->identity->name) == 0) {
            instance_destroy(self->plugins[part]);
            self->plugins[part] = NULL;
        }
        LEVIN_TRY(check_encoding(self, encoder, part, error));
    }
    return LEVIN_OK;
}

#include "core/data/tokenizer.h"
#include "core/checkpoint/hub.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static levin_status recognises(instance *candidate, void *path, levin_error *error)
{
    const levin_tokenizer *table = candidate->table;
    if (table->recognise && table->recognise(candidate->self, path))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_UNSUPPORTED, "it is not this format.");
}

static levin_status read_tokenizer(run_tokenizer *self, const char *path, levin_error *error)
{
    const instance *plugin = self->plugin;
    self->info = (levin_tokenizer_info){.struct_size = sizeof self->info};
    self->ref = (levin_tokenizer_ref){plugin->table, plugin->self, &self->info};
    LEVIN_TRY(self->ref.table->open(plugin->self, path, &self->info, error));
    if (self->info.vocabulary <= 0 || self->info.vocabulary > INT32_MAX || !self->info.checksum)
        return levin_fail(error, LEVIN_INVALID,
                          "the tokenizer %s must give its vocabulary's size and its checksum.",
                          plugin->identity->name);
    return LEVIN_OK;
}

/* A plugin's name wins over a file of that name, which can be written ./NAME. */
levin_status tokenizer_open_named(run_tokenizer *self, const levin_value *option,
                                  const plugin_context *context, levin_error *error)
{
    const char *text = option->text;
    const int cause = access(text, R_OK) == 0 ? 0 : errno;
    if (registry_lookup(context->plugins, LEVIN_KIND_TOKENIZER, text) ||
        (cause == ENOENT && !strpbrk(text, "./"))) {
        LEVIN_TRY(instance_open(context, LEVIN_KIND_TOKENIZER, text, &self->plugin, error));
        return read_tokenizer(self, NULL, error);
    }
    if (cause)
        return levin_fail(error, LEVIN_INVALID, "cannot read --tokenizer=%s: %s.%s", text,
                          strerror(cause),
                          option->source == LEVIN_FROM_CHECKPOINT
                              ? " The checkpoint was trained with it; say where it is now."
                              : "");
    const levin_status status = instance_choose(context, LEVIN_KIND_TOKENIZER, recognises,
                                                (void *)text, &self->plugin, error);
    if (status != LEVIN_UNSUPPORTED)
        return status == LEVIN_OK ? read_tokenizer(self, text, error) : status;
    return levin_fail(error, LEVIN_INVALID, "no tokenizer plugin recognises --tokenizer=%s. %s",
                      text,
                      registry_left_out(LEVIN_KIND_TOKENIZER, NULL)
                          ? "This Levin was built without PCRE2, which tokenizer.json needs."
                          : "Give a tokenizer.json, which transformers' save_pretrained writes, "
                            "or its folder.");
}

/* Data that is tokenized already needs no tokenizer, so one that cannot be read is only a warning,
 * unless a checkpoint pins it. */
static levin_status open_in_folder(run_tokenizer *self, const char *path,
                                   const plugin_context *context, bool is_pinned,
                                   levin_error *error)
{
    struct stat about;
    if (!path || stat(path, &about) != 0 || !S_ISDIR(about.st_mode))
        return LEVIN_OK;
    levin_status status = instance_choose(context, LEVIN_KIND_TOKENIZER, recognises, (void *)path,
                                          &self->plugin, error);
    if (status != LEVIN_OK)
        return status == LEVIN_UNSUPPORTED ? LEVIN_OK : status;
    status = read_tokenizer(self, path, error);
    if (status != LEVIN_INVALID || is_pinned)
        return status;
    levin_say(&context->services, LEVIN_WARNING, "this run has no tokenizer. %.900s",
              error->message);
    tokenizer_close(self);
    return LEVIN_OK;
}

/* A checkpoint that had no tokenizer gets none unasked. */
static levin_status open_implied(run_tokenizer *self, const run_config *config,
                                 const plugin_context *context, const resume_source *source,
                                 levin_error *error)
{
    if (source->checkpoint && !source->saved.tokenizer_checksum)
        return LEVIN_OK;
    if (!registry_lookup(context->plugins, LEVIN_KIND_MODEL, config->model.text))
        LEVIN_TRY(open_in_folder(self, config->model.text, context, source->checkpoint, error));
    if (self->plugin)
        return LEVIN_OK;
    LEVIN_TRY(open_in_folder(self, config->init_weights, context, source->checkpoint, error));
    if (!self->plugin)
        return LEVIN_OK;
    const char *name = options_portable(config->options, "init-weights");
    LEVIN_TRY(options_set(config->options, "tokenizer", name, LEVIN_FROM_PLUGIN, error));
    return options_locate(config->options, "tokenizer", name, config->init_weights, error);
}

/* Outside training, a model of pre-tokenized data may be given a tokenizer, and any may do without
 * its own. */
static levin_status check_pin(const run_tokenizer *self, const resume_source *source,
                              bool is_declined, levin_error *error)
{
    const uint64_t saved = source->saved.tokenizer_checksum;
    if (!source->checkpoint || saved == self->info.checksum ||
        (!source->resumes && (!saved || is_declined)))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "%s was trained %s. %s, or start anew from its weights with --init-weights.",
                      source->checkpoint->path,
                      !saved         ? "without a tokenizer"
                      : self->plugin ? "with another tokenizer or chat template"
                                     : "with a tokenizer, and this run has none",
                      saved ? "Give that one as --tokenizer" : "Drop --tokenizer");
}

levin_status tokenizer_open(run_tokenizer *self, const run_config *config,
                            const plugin_context *context, const resume_source *source,
                            levin_error *error)
{
    LEVIN_TRY(hub_fetch(context, "tokenizer", false, error));
    const char *given = config->tokenizer.text;
    const bool is_declined = given && strcmp(given, "none") == 0;
    if (!is_declined)
        LEVIN_TRY(given ? tokenizer_open_named(self, &config->tokenizer, context, error)
                        : open_implied(self, config, context, source, error));
    options_fix(context->options, "tokenizer");
    return check_pin(self, source, is_declined, error);
}

void tokenizer_close(run_tokenizer *self)
{
    instance_destroy(self->plugin);
    *self = (run_tokenizer){0};
}

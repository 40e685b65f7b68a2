#include "core/trainer/plugin_set.h"
#include "core/config/declared.h"
#include "core/config/defaults.h"
#include "core/config/names.h"
#include "core/trainer/schedule.h"
#include "sdk/support/comma_list.h"
#include "sdk/support/plural.h"

#include <levin/callback.h>
#include <string.h>
#include <strings.h>

typedef struct entry_list {
    plugin_entry *entries[MAX_OBSERVERS];
    size_t count;
} entry_list;

static levin_status add_entry(entry_list *list, plugin_entry *entry, levin_error *error)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->entries[i] == entry)
            return LEVIN_OK;
    if (list->count == MAX_OBSERVERS)
        return levin_fail(error, LEVIN_INVALID, "a run takes at most %d loggers and callbacks.",
                          MAX_OBSERVERS);
    list->entries[list->count++] = entry;
    return LEVIN_OK;
}

static int means_none(const levin_value *list)
{
    return list->count == 1 && (strcasecmp(list->items[0].text, "false") == 0 ||
                                strcasecmp(list->items[0].text, "none") == 0);
}

static levin_status add_named(const plugin_context *context, int32_t kind, const levin_value *names,
                              entry_list *list, levin_error *error)
{
    for (uint32_t i = 0; i < names->count && !means_none(names); i++) {
        plugin_entry *entry = NULL;
        LEVIN_TRY(registry_find(context->plugins, kind, names->items[i].text, &entry, error));
        LEVIN_TRY(add_entry(list, entry, error));
    }
    return LEVIN_OK;
}

/* Adds each plugin of which the user gave an option. */
static levin_status add_implied(const plugin_context *context, int32_t kind, entry_list *list,
                                levin_error *error)
{
    const char *name = NULL;
    for (size_t i = 0; (name = options_name(context->options, i)); i++) {
        const char *dot = strchr(name, '.');
        if (!dot || options_get(context->options, name)->source != LEVIN_FROM_USER)
            continue;
        char prefix[64];
        (void)snprintf(prefix, sizeof prefix, "%.*s", (int)(dot - name), name);
        plugin_entry *entry = registry_lookup(context->plugins, kind, prefix);
        if (entry)
            LEVIN_TRY(add_entry(list, entry, error));
    }
    return LEVIN_OK;
}

static levin_status list_observers(const plugin_context *context, const run_config *config,
                                   entry_list *list, levin_error *error)
{
    LEVIN_TRY(add_named(context, LEVIN_KIND_LOGGER, &config->logger, list, error));
    if (!means_none(&config->logger))
        LEVIN_TRY(add_implied(context, LEVIN_KIND_LOGGER, list, error));
    LEVIN_TRY(add_named(context, LEVIN_KIND_CALLBACK, &config->callbacks, list, error));
    LEVIN_TRY(add_implied(context, LEVIN_KIND_CALLBACK, list, error));
    plugin_entry *bar =
        registry_lookup(context->plugins, LEVIN_KIND_CALLBACK, DEFAULT_PROGRESS_CALLBACK);
    return bar && config->enable_progress_bar ? add_entry(list, bar, error) : LEVIN_OK;
}

static levin_status create_observers(plugin_set *self, const run_config *config,
                                     const resume_source *source, levin_run *run,
                                     levin_error *error)
{
    entry_list list = {0};
    LEVIN_TRY(list_observers(&self->context, config, &list, error));
    run->has_loggers =
        list.count > 0 && plugin_identity(list.entries[0])->kind == LEVIN_KIND_LOGGER;
    for (size_t i = 0; i < list.count; i++) {
        LEVIN_TRY(instance_create(&self->context, list.entries[i], &self->observers[i], error));
        const instance *observer = self->observers[self->observer_count++];
        self->logger_count += observer->identity->kind == LEVIN_KIND_LOGGER;
        LEVIN_TRY(resume_restore_plugin(source, observer, error));
        if (i < self->logger_count)
            continue;
        const levin_callback *callback = observer->table;
        run->tracing |= callback->span != NULL;
        self->callback_flags |= callback->flags;
        if (callback->check && config->command != LEVIN_COMMAND_PLAN)
            LEVIN_TRY(callback->check(observer->self, error));
    }
    return LEVIN_OK;
}

static bool has_observer(const plugin_set *self, int32_t kind, const char *name)
{
    for (size_t i = 0; i < self->observer_count; i++)
        if (self->observers[i]->identity->kind == kind &&
            names_equal(self->observers[i]->identity->name, name))
            return true;
    return false;
}

static void warn_of_missing(const plugin_set *self, const safetensors *checkpoint, int32_t kind,
                            const levin_value *option)
{
    char names[600] = "";
    const char *name = NULL, *folder = NULL;
    size_t count = 0;
    for (size_t i = 0; (name = metadata_used_plugin(checkpoint, kind, i, &folder)); i++) {
        if (has_observer(self, kind, name) || strcmp(name, DEFAULT_PROGRESS_CALLBACK) == 0)
            continue;
        comma_list_add(names, sizeof names, name);
        count++;
    }
    const char *flag = kind == LEVIN_KIND_LOGGER ? "logger" : "callbacks";
    if (count > 0 && !means_none(option))
        levin_say(&self->context.services, LEVIN_WARNING,
                  "this resume lacks the %s%s %s, which the run had. A checkpoint does not supply "
                  "them: give their options again, or name them in --%s.",
                  plugin_kind_name(kind), plural((int64_t)count), names, flag);
}

/* Adds to the error if a checkpoint's plugin of this kind is not on the search path. */
static void explain_missing(const plugin_context *context, const safetensors *checkpoint,
                            int32_t kind, levin_error *error)
{
    const levin_value *option = options_get(context->options, plugin_kind_name(kind));
    const char *folder = "", *name = metadata_used_plugin(checkpoint, kind, 0, &folder);
    if (!name && option->text && name_is_plain(option->text))
        name = option->text, folder = "";
    if (option->source != LEVIN_FROM_CHECKPOINT || !name ||
        registry_lookup(context->plugins, kind, name) || registry_left_out(kind, name))
        return;
    levin_error_set(error, "%s needs the %s plugin '%s', which is not installed. %s%s.",
                    checkpoint->path, plugin_kind_name(kind), name,
                    *folder ? "If it is still where it was, give --plugin-dir="
                            : "Give its folder with --plugin-dir",
                    folder);
}

static bool is_declared(const options *set, const char *name)
{
    for (const declaration *each = NULL; (each = options_next_declared(set, each));)
        if (strcmp(each->schema.name, name) == 0)
            return true;
    return false;
}

/* A resume may change the schedule. The options of the checkpoint's must then not be stored. */
static levin_status forget_other_schedule(options *set, levin_error *error)
{
    const char *name = NULL;
    for (size_t i = 0; (name = options_name(set, i));) {
        if (strncmp(name, "lr-scheduler.", strlen("lr-scheduler.")) == 0 &&
            options_get(set, name)->source == LEVIN_FROM_CHECKPOINT && !is_declared(set, name))
            LEVIN_TRY(options_set(set, name, NULL, LEVIN_FROM_CHECKPOINT, error));
        else
            i++;
    }
    return LEVIN_OK;
}

static levin_status check_overrides(const plugin_set *self, const run_config *config,
                                    levin_error *error)
{
    const levin_optimizer *table = self->optimizer->table;
    const bool sets_momentum = schedule_flags(self->schedule) & LEVIN_SCHEDULE_SETS_MOMENTUM;
    uint32_t lacking = (sets_momentum ? LEVIN_OVERRIDE_MOMENTUM : 0) |
                       (config->param_groups.weight_decay.count ? LEVIN_OVERRIDE_WEIGHT_DECAY : 0);
    if (lacking && table->overrides)
        lacking &= ~table->overrides(self->optimizer->self, lacking);
    if (lacking & LEVIN_OVERRIDE_MOMENTUM)
        return levin_fail(error, LEVIN_INVALID,
                          "--lr-scheduler=%s sets the momentum, which --optimizer=%s does not let "
                          "it do. Choose another optimizer, or see --help for an option of the "
                          "schedule's, such as --lr-scheduler.cycle-momentum=false.",
                          config->schedule.plugin, config->optimizer);
    if (lacking)
        return levin_fail(
            error, LEVIN_INVALID,
            "--optimizer=%s does not take --param-groups.weight-decay. Choose another "
            "optimizer, or exempt parameters with --no-decay.",
            config->optimizer);
    return LEVIN_OK;
}

static levin_status create_schedule(plugin_set *self, const run_config *config,
                                    const resume_source *source, levin_error *error)
{
    LEVIN_TRY(instance_open(&self->context, LEVIN_KIND_SCHEDULE, config->schedule.plugin,
                            &self->schedule, error));
    options_fix(self->context.options, "lr-scheduler");
    LEVIN_TRY(forget_other_schedule(self->context.options, error));
    LEVIN_TRY(resume_restore_plugin(source, self->schedule, error));
    return config->trains ? check_overrides(self, config, error) : LEVIN_OK;
}

static levin_status create_all(plugin_set *self, const run_config *config, data_module *data,
                               levin_run *run, levin_error *error)
{
    const plugin_context *context = &self->context;
    LEVIN_TRY(resume_restore_plugin(data->source, self->strategy, error));
    LEVIN_TRY(plugin_set_find_model(self, config, error));
    options_fix(context->options, "model");
    LEVIN_TRY(resume_restore_plugin(data->source, self->model, error));
    LEVIN_TRY(
        instance_open(context, LEVIN_KIND_OPTIMIZER, config->optimizer, &self->optimizer, error));
    options_fix(context->options, "optimizer");
    LEVIN_TRY(resume_restore_plugin(data->source, self->optimizer, error));
    LEVIN_TRY(data_module_create_plugins(data, error));
    LEVIN_TRY(create_observers(self, config, data->source, run, error));
    LEVIN_TRY(create_schedule(self, config, data->source, error));
    /* These plugins are only chosen once the ranks meet, or not at all. */
    const char *later[] = {"store.", "collective.", data->plugins[0] ? NULL : "data.", NULL};
    return options_check_known(context->options, later, error);
}

levin_status plugin_set_create(plugin_set *self, const run_config *config, data_module *data,
                               levin_run *run, levin_error *error)
{
    const levin_status status = create_all(self, config, data, run, error);
    const safetensors *checkpoint = data->source->checkpoint;
    const bool lacks_data =
        !data->plugins[0] && (config->trains || data_main_part(config) != LEVIN_PART_TRAIN);
    if (status == LEVIN_INVALID && checkpoint && (!self->optimizer || lacks_data))
        explain_missing(&self->context, checkpoint,
                        !self->model       ? LEVIN_KIND_MODEL
                        : !self->optimizer ? LEVIN_KIND_OPTIMIZER
                                           : LEVIN_KIND_DATA,
                        error);
    if (status == LEVIN_OK && data->source->resumes && !config->dev_batches) {
        warn_of_missing(self, checkpoint, LEVIN_KIND_LOGGER, &config->logger);
        warn_of_missing(self, checkpoint, LEVIN_KIND_CALLBACK, &config->callbacks);
    }
    return status;
}

levin_status plugin_set_declare(plugin_set *self, const run_config *config, data_module *data,
                                levin_error *error)
{
    const plugin_context *context = &self->context;
    const char *model = config->model.text;
    const bool is_file = !registry_lookup(context->plugins, LEVIN_KIND_MODEL, model);
    const char *const names[] = {[LEVIN_KIND_ENVIRONMENT] = config->environment,
                                 [LEVIN_KIND_STRATEGY] = config->strategy,
                                 [LEVIN_KIND_COLLECTIVE] = config->collective,
                                 [LEVIN_KIND_ACCELERATOR] = config->accelerator,
                                 [LEVIN_KIND_MODEL] = is_file ? NULL : model,
                                 [LEVIN_KIND_OPTIMIZER] = config->optimizer,
                                 [LEVIN_KIND_SCHEDULE] = config->schedule.plugin};
    entry_list list = {0};
    plugin_entry *entry = NULL;
    for (int32_t kind = 0; kind < (int32_t)LEVIN_COUNT(names); kind++) {
        if (!names[kind] || strcmp(names[kind], "auto") == 0)
            continue;
        LEVIN_TRY(registry_find(context->plugins, kind, names[kind], &entry, error));
        LEVIN_TRY(add_entry(&list, entry, error));
    }
    if (is_file)
        LEVIN_TRY(plugin_set_find_model(self, config, error));
    LEVIN_TRY(list_observers(context, config, &list, error));
    if ((entry =
             registry_lookup(context->plugins, LEVIN_KIND_CALLBACK, DEFAULT_CHECKPOINT_CALLBACK)))
        LEVIN_TRY(add_entry(&list, entry, error));
    for (size_t i = 0; i < list.count; i++)
        LEVIN_TRY(instance_declare(context, list.entries[i], error));
    /* A configuration may be written on a machine that lacks the data. */
    levin_error ignored;
    const bool has_data = data_module_find_plugin(data, LEVIN_PART_TRAIN, &ignored) == LEVIN_OK;
    const char *later[] = {"data.",     "tokenizer.",   "store.",       "collective.",
                           "strategy.", "accelerator.", "environment.", NULL};
    return options_check_known(context->options, has_data ? later + 1 : later, error);
}

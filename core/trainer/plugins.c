/* Turns options into the plugins that a rank works with. */
#include "core/trainer/session.h"
#include "core/trainer/settings.h"

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static const char *const DATA_OPTIONS[] = {"data", "val-data", "test-data"};

static levin_status create(session *self, int32_t kind, const char *name, instance **created,
                           levin_error *error)
{
    LEVIN_TRY(instance_open(&self->context, kind, name, created, error));
    return snapshot_restore_plugin(self, *created, error);
}

static levin_status recognises(instance *candidate, void *path, levin_error *error)
{
    const levin_data *data = candidate->table;
    if (data->recognise && data->recognise(candidate->self, path))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_UNSUPPORTED, "it is not this format.");
}

/* A plugin's name wins over a file of that name, which can be written ./NAME. */
static levin_status find_data(session *self, const char *option, instance **found,
                              levin_error *error)
{
    const levin_value *value = session_option(self, option);
    const char *text = value->text;
    if (registry_lookup(self->context.plugins, LEVIN_KIND_DATA, text))
        return instance_open(&self->context, LEVIN_KIND_DATA, text, found, error);
    if (access(text, R_OK) != 0) {
        const int cause = errno;
        if (cause == ENOENT && !strpbrk(text, "./"))
            return instance_open(&self->context, LEVIN_KIND_DATA, text, found, error);
        return levin_fail(error, LEVIN_INVALID, "cannot read --%s=%s: %s.%s", option, text,
                          strerror(cause),
                          value->source == LEVIN_FROM_CHECKPOINT
                              ? " The checkpoint was trained on it; say where it is now."
                              : "");
    }
    const levin_status status =
        instance_choose(&self->context, LEVIN_KIND_DATA, recognises, (void *)text, found, error);
    if (status != LEVIN_UNSUPPORTED)
        return status;
    return levin_fail(error, LEVIN_INVALID,
                      "no data plugin recognises --%s=%s. `levin plugins` lists the formats.",
                      option, text);
}

/* Only the plugin that learnt an encoding can apply it. `learner` is its name, or NULL. */
static levin_status check_encoding(const session *self, const char *learner, int part,
                                   levin_error *error)
{
    const instance *data = self->data[part];
    if (!learner || !data || strcmp(data->identity->name, learner) == 0)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "the model's inputs are encoded by the data plugin %s, but --%s=%s is for "
                      "%s, which cannot encode them alike. Give it in the training data's format.",
                      learner, DATA_OPTIONS[part], session_option(self, DATA_OPTIONS[part])->text,
                      data->identity->name);
}

/* Parts of one format share a plugin, and with it whatever encoding it learnt in training. */
static levin_status create_data(session *self, levin_error *error)
{
    if (!session_reads_data(self))
        return LEVIN_OK;
    LEVIN_TRY(find_data(self, "data", &self->data[0], error));
    const safetensors *checkpoint = self->call->checkpoint;
    const char *learner = checkpoint                          ? snapshot_data_plugin(checkpoint)
                          : self->data[0]->plugin->save_state ? self->data[0]->identity->name
                                                              : NULL;
    LEVIN_TRY(check_encoding(self, learner, LEVIN_PART_TRAIN, error));
    LEVIN_TRY(snapshot_restore_plugin(self, self->data[0], error));
    for (int part = LEVIN_PART_VALIDATION; part <= LEVIN_PART_TEST; part++) {
        const char *text = session_option(self, DATA_OPTIONS[part])->text;
        if (!text || (!registry_lookup(self->context.plugins, LEVIN_KIND_DATA, text) &&
                      recognises(self->data[0], (void *)text, error) == LEVIN_OK))
            continue;
        LEVIN_TRY(find_data(self, DATA_OPTIONS[part], &self->data[part], error));
        if (strcmp(self->data[part]->identity->name, self->data[0]->identity->name) == 0) {
            instance_destroy(self->data[part]);
            self->data[part] = NULL;
        }
        LEVIN_TRY(check_encoding(self, learner, part, error));
    }
    return LEVIN_OK;
}

typedef struct roster {
    plugin_entry *entries[MAX_OBSERVERS];
    size_t count;
} roster;

static levin_status enlist(roster *list, plugin_entry *entry, levin_error *error)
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

static levin_status enlist_named(session *self, int32_t kind, const char *option, roster *list,
                                 levin_error *error)
{
    const levin_value *names = session_option(self, option);
    for (uint32_t i = 0; i < names->count && !means_none(names); i++) {
        plugin_entry *entry = NULL;
        LEVIN_TRY(registry_find(self->context.plugins, kind, names->items[i].text, &entry, error));
        LEVIN_TRY(enlist(list, entry, error));
    }
    return LEVIN_OK;
}

/* Those that have one of their options given. */
static levin_status enlist_implied(session *self, int32_t kind, roster *list, levin_error *error)
{
    const char *name = NULL;
    for (size_t i = 0; (name = options_name(self->context.options, i)); i++) {
        const char *dot = strchr(name, '.');
        if (!dot || session_option(self, name)->source != LEVIN_FROM_USER)
            continue;
        char prefix[64];
        (void)snprintf(prefix, sizeof prefix, "%.*s", (int)(dot - name), name);
        plugin_entry *entry = registry_lookup(self->context.plugins, kind, prefix);
        if (entry)
            LEVIN_TRY(enlist(list, entry, error));
    }
    return LEVIN_OK;
}

static levin_status list_observers(session *self, roster *list, levin_error *error)
{
    LEVIN_TRY(enlist_named(self, LEVIN_KIND_LOGGER, "logger", list, error));
    if (!means_none(session_option(self, "logger")))
        LEVIN_TRY(enlist_implied(self, LEVIN_KIND_LOGGER, list, error));
    self->run.has_loggers = list->count > 0;
    LEVIN_TRY(enlist_named(self, LEVIN_KIND_CALLBACK, "callbacks", list, error));
    LEVIN_TRY(enlist_implied(self, LEVIN_KIND_CALLBACK, list, error));
    plugin_entry *bar = registry_lookup(self->context.plugins, LEVIN_KIND_CALLBACK, "progress_bar");
    if (bar && session_option(self, "enable-progress-bar")->integer)
        return enlist(list, bar, error);
    return LEVIN_OK;
}

static levin_status create_observers(session *self, levin_error *error)
{
    roster list = {0};
    LEVIN_TRY(list_observers(self, &list, error));
    for (size_t i = 0; i < list.count; i++) {
        instance *observer = NULL;
        LEVIN_TRY(instance_create(&self->context, list.entries[i], &observer, error));
        self->observers[self->observer_count++] = observer;
        LEVIN_TRY(snapshot_restore_plugin(self, observer, error));
        if (observer->identity->kind != LEVIN_KIND_CALLBACK)
            continue;
        const levin_callback *callback = observer->table;
        self->run.tracing |= callback->span != NULL;
        if (callback->check && self->run.command != LEVIN_COMMAND_PLAN)
            LEVIN_TRY(callback->check(observer->self, error));
    }
    return LEVIN_OK;
}

levin_status session_create_plugins(session *self, levin_error *error)
{
    LEVIN_TRY(snapshot_restore_plugin(self, self->strategy, error));
    LEVIN_TRY(
        create(self, LEVIN_KIND_MODEL, session_option(self, "model")->text, &self->model, error));
    LEVIN_TRY(create(self, LEVIN_KIND_OPTIMIZER, session_option(self, "optimizer")->text,
                     &self->optimizer, error));
    LEVIN_TRY(create_data(self, error));
    LEVIN_TRY(create_observers(self, error));
    /* These plugins are only chosen once the ranks meet, or not at all. */
    const char *later[] = {"store.", "collective.", self->data[0] ? NULL : "data.", NULL};
    return options_check_known(self->context.options, later, error);
}

levin_status session_declare_plugins(session *self, levin_error *error)
{
    static const int32_t kinds[] = {LEVIN_KIND_ENVIRONMENT, LEVIN_KIND_STRATEGY,
                                    LEVIN_KIND_COLLECTIVE,  LEVIN_KIND_ACCELERATOR,
                                    LEVIN_KIND_MODEL,       LEVIN_KIND_OPTIMIZER};
    roster list = {0};
    plugin_entry *entry = NULL;
    for (size_t i = 0; i < LEVIN_COUNT(kinds); i++) {
        const char *name = session_option(self, plugin_kind_name(kinds[i]))->text;
        if (strcmp(name, "auto") == 0)
            continue;
        LEVIN_TRY(registry_find(self->context.plugins, kinds[i], name, &entry, error));
        LEVIN_TRY(enlist(&list, entry, error));
    }
    LEVIN_TRY(list_observers(self, &list, error));
    /* Its options are everyday ones, so the help shows them unasked. */
    if ((entry = registry_lookup(self->context.plugins, LEVIN_KIND_CALLBACK, "model_checkpoint")))
        LEVIN_TRY(enlist(&list, entry, error));
    for (size_t i = 0; i < list.count; i++)
        LEVIN_TRY(instance_declare(&self->context, list.entries[i], error));
    /* A configuration may be written on a machine that lacks the data. */
    levin_error ignored;
    const int has_data = find_data(self, "data", &self->data[0], &ignored) == LEVIN_OK;
    const char *later[] = {"store.",
                           "collective.",
                           "strategy.",
                           "accelerator.",
                           "environment.",
                           has_data ? NULL : "data.",
                           NULL};
    return options_check_known(self->context.options, later, error);
}

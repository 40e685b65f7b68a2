#include "core/registry/instance.h"

#include "core/config/names.h"
#include "sdk/support/buffer.h"

#include <stdlib.h>
#include <string.h>

/* A run has many loggers and callbacks, so their options go by their own names. */
const char *instance_prefix(const levin_identity *identity)
{
    if (identity->kind == LEVIN_KIND_LOGGER || identity->kind == LEVIN_KIND_CALLBACK)
        return identity->name;
    return identity->kind == LEVIN_KIND_SCHEDULE ? "lr-scheduler"
                                                 : plugin_kind_name(identity->kind);
}

static const levin_value *run_option(const levin_host *host, const char *name)
{
    return options_get(((const instance *)host)->context->options, name);
}

static const levin_value *own_option(const levin_host *host, const char *name)
{
    char full[256];
    (void)snprintf(full, sizeof full, "%s.%s", instance_prefix(((const instance *)host)->identity),
                   name);
    options_fix(((const instance *)host)->context->options, full);
    return run_option(host, full);
}

/* A plugin may revise its own options until the run has been set up. Stores and collectives are
 * created after that, and theirs do not affect the result. */
static int is_too_late(const instance *self, const char *name)
{
    const int32_t kind = self->identity->kind;
    char prefix[64];
    (void)snprintf(prefix, sizeof prefix, "%.*s", (int)strcspn(name, "."), name);
    if (!strchr(name, '.') || !names_equal(prefix, instance_prefix(self->identity)))
        return options_is_fixed(self->context->options, name);
    return kind != LEVIN_KIND_STORE && kind != LEVIN_KIND_COLLECTIVE &&
           options_is_fixed(self->context->options, NULL);
}

static levin_status set_option(const levin_host *host, const char *name, const char *text,
                               levin_error *error)
{
    const instance *self = (const instance *)host;
    const levin_value *present = run_option(host, name);
    const char *kind = plugin_kind_name(self->identity->kind);
    if (is_too_late(self, name) && !options_same(present->text, text))
        return levin_fail(error, LEVIN_INVALID,
                          "the %s %s sets --%s=%s, but that option has already taken effect, so "
                          "the new value would not be used. Give it as an option instead.",
                          self->identity->name, kind, name, text ? text : "");
    if (is_too_late(self, name))
        return LEVIN_OK;
    if (present->source <= LEVIN_FROM_PLUGIN)
        return options_set(self->context->options, name, text, LEVIN_FROM_PLUGIN, error);
    if (!text || options_same(present->text, text) || names_equal(present->text, text))
        return LEVIN_OK;
    if (present->source == LEVIN_FROM_USER)
        return levin_fail(error, LEVIN_INVALID,
                          "--%s=%s, but the %s %s sets it to %s. Drop the option, or make the two "
                          "agree.",
                          name, present->text, self->identity->name, kind, text);
    if (host->say)
        levin_say(host, LEVIN_WARNING, "keeping the checkpoint's --%s=%s; the %s %s asks for %s.",
                  name, present->text, self->identity->name, kind, text);
    return LEVIN_OK;
}

static levin_status declare(const plugin_context *context, const levin_identity *identity,
                            const levin_plugin *plugin, levin_error *error)
{
    char title[96];
    (void)snprintf(title, sizeof title, "The %s %s", identity->name,
                   plugin_kind_name(identity->kind));
    return options_declare(context->options, instance_prefix(identity), title, plugin->options,
                           plugin->option_count, error);
}

levin_status instance_declare(const plugin_context *context, plugin_entry *entry,
                              levin_error *error)
{
    loaded_plugin loaded;
    LEVIN_TRY(registry_load(context->plugins, entry, &loaded, error));
    return declare(context, plugin_identity(entry), loaded.plugin, error);
}

/* Probes and creates a plugin whose options have been declared. */
static levin_status start(const plugin_context *context, const levin_identity *identity,
                          const loaded_plugin *loaded, int probes, instance **created,
                          levin_error *error)
{
    const levin_plugin *plugin = loaded->plugin;
    instance *self = malloc(sizeof *self);
    if (!self)
        return out_of_memory(error);
    *self = (instance){context->services, context, identity, plugin, plugin->table, NULL};
    self->host.struct_size = sizeof self->host;
    self->host.abi_minor = LEVIN_ABI_MINOR;
    self->host.user = loaded->user;
    self->host.option = own_option;
    self->host.run_option = run_option;
    self->host.set_option = set_option;

    levin_error_set(error, "the %s %s failed to start, and gave no reason.", identity->name,
                    plugin_kind_name(identity->kind));
    levin_status status = probes && plugin->probe ? plugin->probe(&self->host, error) : LEVIN_OK;
    if (status == LEVIN_OK && plugin->create)
        status = plugin->create(&self->host, &self->self, error);
    else if (status == LEVIN_OK)
        self->self = &self->host;
    if (status == LEVIN_OK)
        *created = self;
    else if (self->self)
        instance_destroy(self);
    else
        free(self);
    return status;
}

static levin_status create(const plugin_context *context, plugin_entry *entry, int probes,
                           instance **created, levin_error *error)
{
    loaded_plugin loaded;
    *created = NULL;
    LEVIN_TRY(registry_load(context->plugins, entry, &loaded, error));
    LEVIN_TRY(declare(context, plugin_identity(entry), loaded.plugin, error));
    return start(context, plugin_identity(entry), &loaded, probes, created, error);
}

levin_status instance_create(const plugin_context *context, plugin_entry *entry, instance **created,
                             levin_error *error)
{
    return create(context, entry, 1, created, error);
}

levin_status instance_create_unprobed(const plugin_context *context, plugin_entry *entry,
                                      instance **created, levin_error *error)
{
    return create(context, entry, 0, created, error);
}

levin_status instance_open(const plugin_context *context, int32_t kind, const char *name,
                           instance **created, levin_error *error)
{
    plugin_entry *entry = NULL;
    *created = NULL;
    LEVIN_TRY(registry_find(context->plugins, kind, name, &entry, error));
    return instance_create(context, entry, created, error);
}

void instance_destroy(instance *self)
{
    if (!self)
        return;
    if (self->plugin->destroy)
        self->plugin->destroy(self->self);
    free(self);
}

typedef struct candidate_search {
    const plugin_context *context;
    bool (*eligible)(const void *table);
    instance_filter accepts;
    void *user;
    levin_error wrong_option; /* Empty unless one ruled a candidate out. */
} candidate_search;

/* LEVIN_UNSUPPORTED passes the candidate over. A lack of memory must not change the choice. */
static levin_status try_candidate(candidate_search *self, plugin_entry *entry, instance **chosen,
                                  levin_error *error)
{
    const levin_identity *identity = plugin_identity(entry);
    loaded_plugin loaded;
    if (registry_load(self->context->plugins, entry, &loaded, error) != LEVIN_OK)
        return LEVIN_UNSUPPORTED;
    if (self->eligible && !self->eligible(loaded.plugin->table))
        return levin_fail(error, LEVIN_UNSUPPORTED, "it cannot serve this purpose.");
    levin_status status = declare(self->context, identity, loaded.plugin, error);
    if (status != LEVIN_OK) {
        self->wrong_option = *error;
        return status == LEVIN_NO_MEMORY ? status : LEVIN_UNSUPPORTED;
    }
    status = start(self->context, identity, &loaded, 1, chosen, error);
    if (status == LEVIN_OK) {
        error->message[0] = '\0';
        status = self->accepts ? self->accepts(*chosen, self->user, error) : LEVIN_OK;
    } else if (status != LEVIN_NO_MEMORY) {
        /* A model reads its configuration as it is created, and may have found it at fault. */
        if (status == LEVIN_INVALID && identity->kind == LEVIN_KIND_MODEL)
            self->wrong_option = *error;
        status = LEVIN_UNSUPPORTED;
    }
    if (status != LEVIN_OK) {
        instance_destroy(*chosen);
        *chosen = NULL;
        options_withdraw(self->context->options, instance_prefix(identity), loaded.plugin->options,
                         loaded.plugin->option_count);
    }
    return status;
}

levin_status instance_choose(const plugin_context *context, int32_t kind, instance_filter accepts,
                             void *user, instance **chosen, levin_error *error)
{
    return instance_choose_among(context, kind, NULL, accepts, user, chosen, error);
}

levin_status instance_choose_among(const plugin_context *context, int32_t kind,
                                   bool (*eligible)(const void *table), instance_filter accepts,
                                   void *user, instance **chosen, levin_error *error)
{
    candidate_search self = {context, eligible, accepts, user};
    char reasons[900] = "";
    plugin_entry *entry = NULL;
    *chosen = NULL;
    for (size_t i = 0; (entry = registry_candidate(context->plugins, kind, i)); i++) {
        const levin_status status = try_candidate(&self, entry, chosen, error);
        if (status != LEVIN_UNSUPPORTED)
            return status;
        const size_t used = strlen(reasons);
        if (error->message[0])
            (void)snprintf(reasons + used, sizeof reasons - used, "\n  %s: %.400s",
                           plugin_identity(entry)->name, error->message);
    }
    if (self.wrong_option.message[0]) {
        *error = self.wrong_option;
        return LEVIN_INVALID;
    }
    return levin_fail(error, LEVIN_UNSUPPORTED, "no %s plugin will do.%s", plugin_kind_name(kind),
                      *reasons ? reasons : " `levin plugins` lists the ones that Levin can find.");
}

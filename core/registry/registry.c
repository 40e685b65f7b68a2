#include "core/registry/registry.h"

#include "config.h"
#include "core/config/defaults.h"
#include "core/config/json.h"
#include "core/config/names.h"
#include "core/registry/note.h"
#include "core/registry/search.h"
#include "sdk/support/buffer.h"
#include "sdk/support/comma_list.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct plugin_entry {
    plugin_entry *next;
    levin_identity identity;
    char *path;    /* NULL if the plugin is part of the program. */
    char *refusal; /* Why it cannot be used, or NULL. */
    void *user;
    int loaded;
    plugin_tables tables;
};

struct registry {
    pthread_mutex_t loading;
    plugin_entry *first;   /* In the order in which they win. */
    plugin_entry *retired; /* Entries of earlier scans, to which callers may still point. */
};

levin_status registry_create(registry **self, levin_error *error)
{
    *self = calloc(1, sizeof **self);
    if (!*self)
        return out_of_memory(error);
    pthread_mutex_init(&(*self)->loading, NULL);
    return LEVIN_OK;
}

static void free_entries(plugin_entry *entry)
{
    for (plugin_entry *next = NULL; entry; entry = next) {
        next = entry->next;
        free(entry->path);
        free(entry->refusal);
        free(entry);
    }
}

void registry_destroy(registry *self)
{
    if (!self)
        return;
    free_entries(self->first);
    free_entries(self->retired);
    pthread_mutex_destroy(&self->loading);
    free(self);
}

levin_status registry_add(registry *self, const levin_identity *identity,
                          const levin_plugin *plugin, void *user, levin_error *error)
{
    plugin_entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return out_of_memory(error);
    *entry = (plugin_entry){.next = self->first, .identity = *identity, .user = user, .loaded = 1};
    levin_error reason;
    if (identity_check(identity, &reason) != LEVIN_OK ||
        tables_copy(&entry->tables, identity->kind, plugin, &reason) != LEVIN_OK) {
        free(entry);
        return levin_fail(error, LEVIN_INVALID, "cannot register the plugin '%.32s': %.900s.",
                          identity->name, reason.message);
    }
    self->first = entry;
    return LEVIN_OK;
}

/* Takes back the entry of an unchanged file, so that scanning again and again does not grow. */
static plugin_entry *reuse_entry(registry *self, const char *path, const levin_identity *identity,
                                 const char *refusal)
{
    for (plugin_entry **link = &self->retired; *link; link = &(*link)->next) {
        plugin_entry *entry = *link;
        if (strcmp(entry->path, path) == 0 &&
            memcmp(&entry->identity, identity, sizeof *identity) == 0 &&
            strcmp(entry->refusal ? entry->refusal : "", refusal ? refusal : "") == 0) {
            *link = entry->next;
            entry->next = NULL;
            return entry;
        }
    }
    return NULL;
}

static levin_status add_file(void *context, const char *path, const levin_identity *identity,
                             const char *refusal, levin_error *error)
{
    registry *self = context;
    plugin_entry **end = &self->first;
    while (*end)
        end = &(*end)->next;
    *end = reuse_entry(self, path, identity, refusal);
    if (*end)
        return LEVIN_OK;
    plugin_entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return out_of_memory(error);
    entry->identity = *identity;
    entry->path = strdup(path);
    entry->refusal = refusal ? strdup(refusal) : NULL;
    if (!entry->path || (refusal && !entry->refusal)) {
        free_entries(entry);
        return out_of_memory(error);
    }
    *end = entry;
    return LEVIN_OK;
}

levin_status registry_scan(registry *self, const levin_value *folders, levin_error *error)
{
    for (plugin_entry **link = &self->first; *link;) {
        plugin_entry *entry = *link;
        if (!entry->path) {
            link = &entry->next;
            continue;
        }
        *link = entry->next;
        entry->next = self->retired;
        self->retired = entry;
    }
    return search_plugins(folders, add_file, self, error);
}

static int is_usable(const plugin_entry *entry, int32_t kind)
{
    return !entry->refusal && entry->identity.kind == kind;
}

static plugin_entry *first_named(const registry *self, int32_t kind, const char *name)
{
    plugin_entry *entry = self->first;
    while (entry && !(is_usable(entry, kind) && names_equal(entry->identity.name, name)))
        entry = entry->next;
    return entry;
}

static int is_unshadowed(const registry *self, const plugin_entry *entry, int32_t kind)
{
    return is_usable(entry, kind) && first_named(self, kind, entry->identity.name) == entry;
}

plugin_entry *registry_lookup(registry *self, int32_t kind, const char *name)
{
    plugin_entry *found = first_named(self, kind, name);
    /* An alias follows its name, also to a plugin that shadows the one that gave it. */
    for (const plugin_entry *entry = self->first; entry && !found; entry = entry->next)
        if (is_usable(entry, kind) && names_include(entry->identity.aliases, ',', name))
            found = first_named(self, kind, entry->identity.name);
    return found;
}

/* A file whose note cannot be read is known only by its name: NAME.so or KIND_NAME.so. */
static int matches_name(const plugin_entry *entry, int32_t kind, const char *name)
{
    if (entry->identity.kind == kind && (names_equal(entry->identity.name, name) ||
                                         names_include(entry->identity.aliases, ',', name)))
        return 1;
    char full[128];
    const int prefix = snprintf(full, sizeof full, "%s_", plugin_kind_name(kind));
    (void)snprintf(full + prefix, sizeof full - (size_t)prefix, "%s.so", name);
    const char *file = basename(entry->path);
    return names_equal(file, full) || names_equal(file, full + prefix);
}

const left_out_plugin *registry_left_out(int32_t kind, const char *name)
{
    static const left_out_plugin all[] = {LEVIN_LEFT_OUT{NULL}};
    for (const left_out_plugin *each = all; each->kind; each++)
        if (plugin_kind_named(each->kind) == kind && (!name || names_equal(each->name, name)))
            return each;
    return NULL;
}

levin_status registry_find(registry *self, int32_t kind, const char *name, plugin_entry **entry,
                           levin_error *error)
{
    *entry = registry_lookup(self, kind, name);
    if (*entry)
        return LEVIN_OK;
    const char *kind_name = plugin_kind_name(kind);
    name_guess guess = {.wanted = name};
    char all[500] = "";
    for (const plugin_entry *each = self->first; each; each = each->next) {
        if (each->refusal && matches_name(each, kind, name))
            return levin_fail(error, LEVIN_INVALID, "the %s plugin '%s' in %s was refused: %s.",
                              kind_name, name, each->path, each->refusal);
        if (!is_unshadowed(self, each, kind))
            continue;
        name_guess_offer(&guess, each->identity.name);
        comma_list_add(all, sizeof all, each->identity.name);
    }
    const left_out_plugin *absent = registry_left_out(kind, name);
    if (absent)
        return levin_fail(error, LEVIN_INVALID,
                          "there is no %s plugin '%s': this Levin was built without %s. Install "
                          "that, and run ./configure and make again.",
                          kind_name, absent->name, absent->library);
    if (!guess.nearest)
        return levin_fail(error, LEVIN_INVALID,
                          "there is no %s plugin '%.200s', nor any other. Check the installation "
                          "with `levin plugins`, or name the plugins' folder with --plugin-dir.",
                          kind_name, name);
    if (!name_guess_is_close(&guess))
        return levin_fail(error, LEVIN_INVALID,
                          "there is no %s plugin '%.200s'. The choices are: %s.", kind_name, name,
                          all);
    return levin_fail(error, LEVIN_INVALID,
                      "there is no %s plugin '%.200s'. Did you mean '%s'? `levin plugins` lists "
                      "them all.",
                      kind_name, name, guess.nearest);
}

plugin_entry *registry_candidate(registry *self, int32_t kind, size_t index)
{
    /* Each round takes the highest priority that is left, in the order of the search. */
    for (int64_t ceiling = INT64_MAX;;) {
        int32_t highest = -1;
        for (const plugin_entry *entry = self->first; entry; entry = entry->next)
            if (entry->identity.priority < ceiling && entry->identity.priority > highest &&
                is_unshadowed(self, entry, kind))
                highest = entry->identity.priority;
        if (highest < 0)
            return NULL;
        for (plugin_entry *entry = self->first; entry; entry = entry->next)
            if (entry->identity.priority == highest && is_unshadowed(self, entry, kind) &&
                index-- == 0)
                return entry;
        ceiling = highest;
    }
}

const levin_identity *plugin_identity(const plugin_entry *entry)
{
    return &entry->identity;
}

/* As dlopen, but a plugin's OpenMP runtime does not see the binding variables: it would put every
 * rank on the same cores. core/launch/affinity.h applies them instead. The entries are replaced in
 * place, so that other threads can go on reading the environment. */
static void *open_library(const char *path)
{
    static const char *const names[] = {OPENMP_BINDING_VARIABLES};
    static char placeholders[LEVIN_COUNT(names)][1];
    char *hidden[LEVIN_COUNT(names)] = {0};
    for (char **entry = environ; entry && *entry; entry++)
        for (size_t i = 0; i < LEVIN_COUNT(names); i++)
            if (!hidden[i] && strncmp(*entry, names[i], strlen(names[i])) == 0 &&
                (*entry)[strlen(names[i])] == '=') {
                hidden[i] = *entry;
                *entry = placeholders[i];
            }
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    for (char **entry = environ; entry && *entry; entry++)
        for (size_t i = 0; i < LEVIN_COUNT(names); i++)
            if (*entry == placeholders[i])
                *entry = hidden[i];
    return library;
}

static const char *path_of(const levin_identity *identity)
{
    return ((const plugin_entry *)((const char *)identity - offsetof(plugin_entry, identity)))
        ->path;
}

int plugin_is_built_in(const levin_identity *identity)
{
    return path_of(identity) && search_is_built_in(path_of(identity), identity);
}

void plugin_folder(const levin_identity *identity, char folder[PATH_MAX])
{
    const char *path = path_of(identity) && !plugin_is_built_in(identity) ? path_of(identity) : "";
    (void)snprintf(folder, PATH_MAX, "%.*s", *path ? (int)(strrchr(path, '/') - path) : 0, path);
}

static levin_status load_file(plugin_entry *entry, levin_error *error)
{
    /* The file is vetted again: it may have changed, and dlopen crashes on a truncated one. */
    levin_identity now;
    LEVIN_TRY(search_vet(entry->path, &now, error));
    if (now.kind != entry->identity.kind || strcmp(now.name, entry->identity.name) != 0)
        return levin_fail(error, LEVIN_INVALID, "it has been replaced by another plugin");
    /* Symbolic links are resolved, so that $ORIGIN in the library path is the real folder. */
    char target[PATH_MAX];
    void *library = open_library(realpath(entry->path, target) ? target : entry->path);
    if (!library)
        return levin_fail(error, LEVIN_INVALID, "%s", dlerror());
    const levin_plugin *(*get_plugin)(void) =
        (const levin_plugin *(*)(void))dlsym(library, "levin_plugin_entry_v1");
    if (!get_plugin)
        return levin_fail(error, LEVIN_INVALID, "it does not export levin_plugin_entry_v1");
    return tables_copy(&entry->tables, entry->identity.kind, get_plugin(), error);
}

levin_status registry_load(registry *self, plugin_entry *entry, loaded_plugin *loaded,
                           levin_error *error)
{
    levin_error reason;
    pthread_mutex_lock(&self->loading);
    const levin_status status = entry->loaded ? LEVIN_OK : load_file(entry, &reason);
    entry->loaded = status == LEVIN_OK;
    pthread_mutex_unlock(&self->loading);
    if (status != LEVIN_OK)
        return levin_fail(error, status, "cannot load the %s plugin '%s' from %s: %.700s.",
                          plugin_kind_name(entry->identity.kind), entry->identity.name, entry->path,
                          reason.message);
    *loaded = (loaded_plugin){&entry->tables.plugin, entry->user};
    return LEVIN_OK;
}

static json_t *text_or_null(const char *text)
{
    return json_text(text && *text ? text : NULL);
}

static json_t *describe(const registry *self, const plugin_entry *entry)
{
    const levin_identity *identity = &entry->identity;
    const char *status = entry->refusal ? "refused" : "ok", *reason = entry->refusal;
    const plugin_entry *first = first_named(self, identity->kind, identity->name);
    levin_error shadow;
    if (!entry->refusal && first && first != entry) {
        levin_error_set(&shadow, "%s comes first", first->path ? first->path : "the program's own");
        status = "shadowed";
        reason = shadow.message;
    }
    const char *kind = plugin_kind_name(identity->kind);
    return json_pack("{s:s?, s:o, s:o, s:o, s:s, s:o, s:o, s:o}", "kind",
                     plugin_kind_named(kind) ? kind : NULL, "name", text_or_null(identity->name),
                     "version", text_or_null(identity->version), "path", text_or_null(entry->path),
                     "status", status, "reason", text_or_null(reason), "aliases",
                     text_or_null(identity->aliases), "summary", text_or_null(identity->summary));
}

levin_status registry_describe(registry *self, const levin_sink *sink, levin_error *error)
{
    json_t *list = json_array();
    int complete = 1;
    for (const plugin_entry *entry = self->first; entry && complete; entry = entry->next)
        complete = json_array_append_new(list, describe(self, entry)) == 0;
    char *text = complete ? json_dumps(list, JSON_INDENT(2)) : NULL;
    json_decref(list);
    const levin_status status =
        text ? sink->write(sink->context, text, strlen(text), error) : out_of_memory(error);
    free(text);
    return status;
}

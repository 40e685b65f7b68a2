/* The plugin registry. A scan walks the search path (search.h) and reads each file's identity from
 * its ELF note (note.h), without running any of its code. Of two plugins with one kind and name,
 * the first found wins. A file is loaded only when a run needs it, and its tables are then copied
 * and checked (tables.h). instance.h creates plugins from the entries. */
#ifndef LEVIN_CORE_REGISTRY_H
#define LEVIN_CORE_REGISTRY_H

#include "core/registry/tables.h"

#include <limits.h>

/* Safe to use from several threads once it is scanned. */
typedef struct registry registry;

/* A usable plugin, which need not be loaded yet. It lives as long as its registry. */
typedef struct plugin_entry plugin_entry;

levin_status registry_create(registry **self, levin_error *error);
void registry_destroy(registry *self);

/* Adds a plugin of the program's own. It wins over any file, and survives `registry_scan`. */
levin_status registry_add(registry *self, const levin_identity *identity,
                          const levin_plugin *plugin, void *user, levin_error *error);
/* Reads the search path anew. `folders` is the list --plugin-dir. */
levin_status registry_scan(registry *self, const levin_value *folders, levin_error *error);

/* By name or alias, where `-` and `_` are the same. NULL if there is no usable one. */
plugin_entry *registry_lookup(registry *self, int32_t kind, const char *name);
/* The same, but failing with why such a file was refused, or with the nearest name. */
levin_status registry_find(registry *self, int32_t kind, const char *name, plugin_entry **entry,
                           levin_error *error);
/* The usable plugins of a kind whose priority is not negative, highest first; then NULL. */
plugin_entry *registry_candidate(registry *self, int32_t kind, size_t index);

const levin_identity *plugin_identity(const plugin_entry *entry);
/* These two take what `plugin_identity` returned. The folder is empty for a plugin that is built in
 * or part of the program. */
int plugin_is_built_in(const levin_identity *identity);
void plugin_folder(const levin_identity *identity, char folder[PATH_MAX]);

/* A plugin's tables, copied at this core's size, with the required slots checked. */
typedef struct loaded_plugin {
    const levin_plugin *plugin;
    void *user;
} loaded_plugin;

/* Runs the file's code, the first time. It is never unloaded. */
levin_status registry_load(registry *self, plugin_entry *entry, loaded_plugin *loaded,
                           levin_error *error);

/* Every file that the scan saw, as the JSON list of `levin plugins`. */
levin_status registry_describe(registry *self, const levin_sink *sink, levin_error *error);

/* A built-in plugin that `configure` left out, for lack of `library`. */
typedef struct left_out_plugin {
    const char *kind, *name, *library;
} left_out_plugin;

/* Returns the one of that name, or for NULL the kind's first. NULL if there is none. */
const left_out_plugin *registry_left_out(int32_t kind, const char *name);

#endif

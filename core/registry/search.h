/* Walks the folders where plugins are looked for, and vets each file in them. */
#ifndef LEVIN_CORE_SEARCH_H
#define LEVIN_CORE_SEARCH_H

#include <levin/plugin.h>
#include <limits.h>

/* `refusal` says why the file cannot be used, or is NULL. */
typedef levin_status (*search_visitor)(void *context, const char *path,
                                       const levin_identity *identity, const char *refusal,
                                       levin_error *error);

/* Visits files in the order in which they win. `folders` is the list --plugin-dir, or NULL. */
levin_status search_plugins(const levin_value *folders, search_visitor visit, void *context,
                            levin_error *error);

/* The folder of the built-in plugins: `folder`, filled in, or else the configured one. */
const char *search_installed_folder(char folder[PATH_MAX]);

/* Whether a file is one of the plugins that were built with this core. */
int search_is_built_in(const char *path, const levin_identity *identity);

/* Vets one file, by its absolute path, as `note_read` does; and checks who may write to it. */
levin_status search_vet(const char *path, levin_identity *identity, levin_error *error);

#endif

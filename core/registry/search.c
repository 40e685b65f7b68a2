#include "core/registry/search.h"

#include "core/config/names.h"
#include "core/registry/note.h"
#include "core/registry/tables.h"
#include "folders.h"
#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct search {
    search_visitor visit;
    void *context;
    buffer seen; /* The folders so far, each ended by a zero byte. */
} search;

/* Cuts an absolute path down to its folder. */
static void cut_to_folder(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        slash[slash == path] = '\0';
}

static levin_status check_folder_of(const char *path, levin_error *error)
{
    char folder[PATH_MAX];
    struct stat facts;
    (void)snprintf(folder, sizeof folder, "%s", path);
    cut_to_folder(folder);
    if (stat(folder, &facts) == 0 && (facts.st_mode & S_IWOTH))
        return levin_fail(error, LEVIN_INVALID,
                          "its folder is world-writable; move it, or run chmod o-w %.800s", folder);
    return LEVIN_OK;
}

static levin_status check_writers(const char *path, const struct stat *facts, levin_error *error)
{
    if (facts->st_mode & S_IWOTH)
        return levin_fail(error, LEVIN_INVALID, "it is world-writable; run chmod o-w on it");
    LEVIN_TRY(check_folder_of(path, error));
    struct stat link;
    char target[PATH_MAX];
    if (lstat(path, &link) == 0 && S_ISLNK(link.st_mode) && realpath(path, target))
        return check_folder_of(target, error);
    return LEVIN_OK;
}

levin_status search_vet(const char *path, levin_identity *identity, levin_error *error)
{
    struct stat facts;
    memset(identity, 0, sizeof *identity);
    /* The stat avoids opening a device file; O_NONBLOCK covers a pipe that appears after it. */
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return levin_fail(error, LEVIN_INVALID, "it is not a regular file");
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    levin_status status = LEVIN_OK;
    if (descriptor < 0 || fstat(descriptor, &facts) != 0)
        status = levin_fail(error, LEVIN_INVALID, "it cannot be read: %s", strerror(errno));
    if (status == LEVIN_OK)
        status = note_read(descriptor, (uint64_t)facts.st_size, identity, error);
    if (status == LEVIN_OK)
        status = check_writers(path, &facts, error);
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

/* Passes over hidden files, folders, and what a build leaves beside its plugins. */
static int may_be_plugin(const struct dirent *file)
{
    const char *dot = strrchr(file->d_name, '.');
    return file->d_name[0] != '.' && file->d_type != DT_DIR &&
           !(dot && names_include("la|lai|o|c|cpp|h", '|', dot + 1)) &&
           strcmp(file->d_name, "Makefile") != 0;
}

/* Sorts by bytes, because alphasort's order depends on the locale. */
static int by_name(const struct dirent **left, const struct dirent **right)
{
    return strcmp((*left)->d_name, (*right)->d_name);
}

static levin_status visit_file(const search *self, const char *folder, const char *name,
                               levin_error *error)
{
    char path[PATH_MAX];
    levin_identity identity;
    levin_error refusal;
    LEVIN_TRY(path_join(path, folder, name, error));
    const int usable = search_vet(path, &identity, &refusal) == LEVIN_OK;
    return self->visit(self->context, path, &identity, usable ? NULL : refusal.message, error);
}

static int was_seen(const search *self, const char *folder)
{
    for (size_t at = 0; at < self->seen.size; at += strlen(self->seen.data + at) + 1)
        if (strcmp(self->seen.data + at, folder) == 0)
            return 1;
    return 0;
}

/* A folder that cannot be read is an error only if it is `required`. */
static levin_status visit_folder(search *self, const char *name, int required, levin_error *error)
{
    char folder[PATH_MAX];
    struct dirent **files = NULL;
    const int exists = realpath(name, folder) != NULL;
    if (exists && was_seen(self, folder))
        return LEVIN_OK;
    const int count = exists ? scandir(folder, &files, may_be_plugin, by_name) : -1;
    if (count < 0)
        return required ? file_fail(error, LEVIN_INVALID, "search --plugin-dir", name) : LEVIN_OK;
    levin_status status = buffer_append(&self->seen, folder, strlen(folder) + 1, error);
    for (int i = 0; i < count; i++) {
        if (status == LEVIN_OK)
            status = visit_file(self, folder, files[i]->d_name, error);
        free(files[i]);
    }
    free(files);
    return status;
}

/* An empty part of the variable does not mean the current folder, as it would in PATH. */
static levin_status visit_variable(search *self, levin_error *error)
{
    const char *rest = secure_getenv("LEVIN_PLUGIN_PATH");
    while (rest && *rest) {
        char folder[PATH_MAX];
        const size_t length = strcspn(rest, ":");
        if (length > 0 && length < sizeof folder) {
            (void)snprintf(folder, sizeof folder, "%.*s", (int)length, rest);
            LEVIN_TRY(visit_folder(self, folder, 0, error));
        }
        rest += length + (rest[length] == ':');
    }
    return LEVIN_OK;
}

static levin_status visit_users_folder(search *self, levin_error *error)
{
    const char *data = secure_getenv("XDG_DATA_HOME"), *home = secure_getenv("HOME");
    char folder[PATH_MAX];
    if (data && *data == '/')
        LEVIN_TRY(path_join(folder, data, "levin/plugins", error));
    else if (home && *home == '/')
        LEVIN_TRY(path_join(folder, home, ".local/share/levin/plugins", error));
    else
        return LEVIN_OK;
    return visit_folder(self, folder, 0, error);
}

/* A program in /tmp/work must not take the /tmp/lib/levin/plugins that anyone could have made. */
static int belongs_with(const char *folder, const struct stat *object)
{
    struct stat facts;
    return stat(folder, &facts) == 0 && S_ISDIR(facts.st_mode) &&
           (facts.st_uid == object->st_uid || facts.st_uid == geteuid() || facts.st_uid == 0);
}

/* The folder is found relative to this binary, so that an installation can be moved. */
const char *search_installed_folder(char folder[PATH_MAX])
{
    /* The second of each pair is where a build tree has them. */
    static const char *const from_library[] = {"levin/plugins", "../levin/plugins"};
    static const char *const from_program[] = {LEVIN_PLUGINS_FROM_BIN, "../lib/levin/plugins"};
    Dl_info unused;
    struct link_map *object = NULL;
    const int in_library =
        dladdr1(from_library, &unused, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name;
    char home[PATH_MAX];
    struct stat facts;
    if (!realpath(in_library ? object->l_name : "/proc/self/exe", home) || stat(home, &facts) != 0)
        return LEVIN_PLUGIN_FOLDER;
    cut_to_folder(home);
    for (size_t i = 0; i < LEVIN_COUNT(from_library); i++) {
        levin_error ignored;
        if (path_join(folder, home, in_library ? from_library[i] : from_program[i], &ignored) ==
                LEVIN_OK &&
            belongs_with(folder, &facts))
            return folder;
    }
    return LEVIN_PLUGIN_FOLDER;
}

int search_is_built_in(const char *path, const levin_identity *identity)
{
    char target[96], folder[PATH_MAX], installed[PATH_MAX];
    const char *kind = plugin_kind_name(identity->kind);
    (void)snprintf(target, sizeof target, "/%s_%s.la", kind, identity->name);
    const int is_listed = strstr(LEVIN_BUILT_IN, target) != NULL;
    (void)snprintf(target, sizeof target, "%s_%s.so", kind, identity->name);
    levin_error ignored;
    return is_listed &&
           path_join(installed, search_installed_folder(folder), target, &ignored) == LEVIN_OK &&
           files_same(path, installed);
}

static levin_status visit_all(search *self, const levin_value *folders, levin_error *error)
{
    char installed[PATH_MAX];
    for (uint32_t i = 0; folders && i < folders->count; i++)
        LEVIN_TRY(visit_folder(self, folders->items[i].text, 1, error));
    LEVIN_TRY(visit_variable(self, error));
    LEVIN_TRY(visit_users_folder(self, error));
    return visit_folder(self, search_installed_folder(installed), 0, error);
}

levin_status search_plugins(const levin_value *folders, search_visitor visit, void *context,
                            levin_error *error)
{
    search self = {.visit = visit, .context = context};
    const levin_status status = visit_all(&self, folders, error);
    buffer_free(&self.seen);
    return status;
}

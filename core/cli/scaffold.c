/* `levin new-plugin`: writes a template from sdk/templates under the user's name for it. */
#include "core/cli/cli.h"
#include "core/config/names.h"
#include "core/registry/registry.h"
#include "core/registry/search.h"
#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
    const char *file, *text;
} templates[] = {
#include "templates.h"
};

typedef struct blank {
    const char *mark, *text;
} blank;

static const char *template_text(const char *stem)
{
    for (size_t i = 0; i < LEVIN_COUNT(templates); i++)
        if (strncmp(templates[i].file, stem, strlen(stem)) == 0)
            return templates[i].text;
    return "";
}

/* `blanks` ends with one that has no mark. */
static levin_status write_template(const char *path, const char *text, const blank *blanks,
                                   levin_error *error)
{
    buffer filled = {0};
    levin_status status = LEVIN_OK;
    while (*text && status == LEVIN_OK) {
        const blank *each = blanks;
        while (each->mark && strncmp(text, each->mark, strlen(each->mark)) != 0)
            each++;
        status = each->mark ? buffer_append(&filled, each->text, strlen(each->text), error)
                            : buffer_append(&filled, text, 1, error);
        text += each->mark ? strlen(each->mark) : 1;
    }
    if (status == LEVIN_OK)
        status = file_replace(path, filled.data, filled.size, error);
    buffer_free(&filled);
    return status;
}

/* Where this Levin's .pc files are; empty if make or the shell would read more into the path. */
static void find_pkg_config(char folder[PATH_MAX])
{
    char installed[PATH_MAX], path[PATH_MAX];
    const char *plugins = search_installed_folder(installed);
    const int length = (int)(strlen(plugins) - strlen("levin/plugins"));
    (void)snprintf(path, sizeof path, "%.*spkgconfig", length, plugins);
    if (!realpath(path, folder) || strpbrk(folder, "$`\"\\#:\n"))
        folder[0] = '\0';
}

static levin_status write_plugin(const char *kind, const char *name, levin_error *error)
{
    char upper[sizeof(levin_identity){0}.name] = "", pkg_config[PATH_MAX];
    for (size_t i = 0; name[i]; i++)
        upper[i] = (char)(name[i] == '-' ? '_' : toupper((unsigned char)name[i]));
    find_pkg_config(pkg_config);
    const blank blanks[] = {{"@NAME@", name},
                            {"@UPPER@", upper},
                            {"@KIND@", kind},
                            {"@PKG_CONFIG_FOLDER@", pkg_config},
                            {NULL, NULL}};
    char source[128], makefile[128];
    (void)snprintf(source, sizeof source, "%s/%s.c", name, name);
    (void)snprintf(makefile, sizeof makefile, "%s/Makefile", name);
    if (mkdir(name, 0755) != 0)
        return errno == EEXIST ? levin_fail(error, LEVIN_INVALID,
                                            "./%s already exists. Choose another name.", name)
                               : file_fail(error, LEVIN_FAILED, "create", name);
    levin_status status = write_template(source, template_text(kind), blanks, error);
    if (status == LEVIN_OK)
        status = write_template(makefile, template_text("plugin.mk"), blanks, error);
    if (status != LEVIN_OK) {
        (void)unlink(source);
        (void)rmdir(name);
    }
    return status;
}

static levin_status check_request(const invocation *given, levin_error *error)
{
    if (given->count != 2)
        return levin_fail(
            error, LEVIN_INVALID,
            "new-plugin takes a kind and a name, as in: levin new-plugin strategy mine");
    const char *kind = given->words[0], *name = given->words[1];
    if (!plugin_kind_named(kind)) {
        name_guess guess = {.wanted = kind};
        for (int32_t each = LEVIN_KIND_ENVIRONMENT; each <= LEVIN_KIND_SCHEDULE; each++)
            name_guess_offer(&guess, plugin_kind_name(each));
        char hint[48] = "";
        if (name_guess_is_close(&guess))
            (void)snprintf(hint, sizeof hint, "Did you mean '%s'? ", guess.nearest);
        return levin_fail(error, LEVIN_INVALID,
                          "'%.100s' is no kind of plugin. %s`levin new-plugin --help` lists them.",
                          kind, hint);
    }
    if (!name_is_plain(name) || !isalpha((unsigned char)name[0]) ||
        strlen(name) >= sizeof(levin_identity){0}.name)
        return levin_fail(error, LEVIN_INVALID,
                          "'%.100s' cannot name a plugin. Use at most 31 letters, digits, '-' and "
                          "'_', starting with a letter.",
                          name);
    return LEVIN_OK;
}

int new_plugin(const invocation *given)
{
    levin_error error;
    levin_status status = check_request(given, &error);
    if (status == LEVIN_OK)
        status = write_plugin(given->words[0], given->words[1], &error);
    if (status != LEVIN_OK)
        return report_status(status, &error);
    const char *name = given->words[1];
    printf("Wrote %s/%s.c, whose first lines show how to run it, and a Makefile. Next:\n\n"
           "  make -C %s check\n  make -C %s install\n",
           name, name, name, name);
    return EXIT_DONE;
}

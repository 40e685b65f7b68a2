#include "core/config/paths.h"
#include "core/config/json.h"
#include "sdk/support/files.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_URL "file://"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static levin_status expand_home(const char *option, const char *text, char path[PATH_MAX],
                                levin_error *error)
{
    const char *rest = strchrnul(text, '/'), *home = getenv("HOME");
    char user[256], strings[4096];
    (void)snprintf(user, sizeof user, "%.*s", (int)(rest - text - 1), text + 1);
    struct passwd entry, *found = NULL;
    if (user[0] || !home || !home[0]) {
        if (user[0])
            (void)getpwnam_r(user, &entry, strings, sizeof strings, &found);
        else
            (void)getpwuid_r(getuid(), &entry, strings, sizeof strings, &found);
        home = found ? found->pw_dir : NULL;
    }
    if (home)
        return *rest ? path_join(path, home, rest + 1, error) : path_join(path, "", home, error);
    /* A file's own name may start with a tilde, as in ~data.csv. */
    if (user[0] && (!*rest || access(text, F_OK) == 0))
        return path_join(path, "", text, error);
    return levin_fail(error, LEVIN_INVALID,
                      "--%s=%.200s: there is no home folder for ~%s. Give the full path.", option,
                      text, user);
}

static levin_status decode_url(const char *url, char path[PATH_MAX], levin_error *error)
{
    size_t length = 0;
    for (const char *at = url + strlen(FILE_URL); *at; length++) {
        if (length + 1 == PATH_MAX)
            return levin_fail(error, LEVIN_INVALID, "the path %.200s... is too long.", url);
        const int escaped =
            at[0] == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
        const long byte = escaped ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : 0;
        path[length] = (char)(byte ? byte : *at);
        at += byte ? 3 : 1;
    }
    path[length] = '\0';
    return LEVIN_OK;
}

/* Whether a part of the path looks like $NAME or ${NAME}, and no file has that name. */
static int holds_variable(const char *text)
{
    for (const char *mark = text; (mark = strchr(mark, '$')); mark++) {
        char prefix[PATH_MAX];
        (void)snprintf(prefix, sizeof prefix, "%.*s", (int)(strchrnul(mark, '/') - text), text);
        const int starts_part = mark == text || mark[-1] == '/';
        if ((mark[1] == '{' || (starts_part && strspn(mark + 1, LETTERS) > 0)) &&
            access(prefix, F_OK) != 0)
            return 1;
    }
    return 0;
}

levin_status path_expand(const char *option, const char *text, char path[PATH_MAX],
                         levin_error *error)
{
    if (text[0] == '~')
        return expand_home(option, text, path, error);
    if (strncmp(text, "hf://", strlen("hf://")) == 0 || strstr(text, "://huggingface.co/"))
        return levin_fail(error, LEVIN_INVALID,
                          "--%s=%.200s is a URL. A model on the hub is written hf:ORG/NAME; "
                          "download anything else, and give its path.",
                          option, text);
    if (strncmp(text, FILE_URL "/", strlen(FILE_URL "/")) == 0)
        return decode_url(text, path, error);
    const size_t scheme = strspn(text, LETTERS "0123456789+-");
    if (scheme > 0 && strncmp(text + scheme, "://", 3) == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--%s=%.200s is a URL, but Levin reads and writes only local files. "
                          "Mount the storage, or copy the files, and give that path.",
                          option, text);
    if (holds_variable(text))
        return levin_fail(error, LEVIN_INVALID,
                          "--%s=%.200s holds a variable, which Levin does not expand. Give the "
                          "option on the command line, where the shell does.",
                          option, text);
    return path_join(path, "", text, error);
}

static size_t append_escaped(path_text *url, size_t length, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (length + 4 > sizeof url->text)
            break;
        const int plain = strchr(LETTERS "0123456789/._-=", *at) != NULL;
        length += (size_t)snprintf(url->text + length, 4, plain ? "%c" : "%%%02X", *at);
    }
    return length;
}

path_text path_to_text(const char *path)
{
    path_text result = {FILE_URL};
    char here[PATH_MAX];
    size_t length = strlen(FILE_URL);
    if (text_is_utf8(path) || (path[0] != '/' && !getcwd(here, sizeof here))) {
        (void)snprintf(result.text, sizeof result.text, "%s", path);
        return result;
    }
    if (path[0] != '/')
        length = append_escaped(&result, append_escaped(&result, length, here), "/");
    append_escaped(&result, length, path);
    return result;
}

json_t *json_path(const char *path)
{
    return json_text(path ? path_to_text(path).text : NULL);
}

int paths_same(const char *left, const char *right)
{
    char first[PATH_MAX], second[PATH_MAX];
    levin_error ignored;
    return path_expand("", left, first, &ignored) == LEVIN_OK &&
           path_expand("", right, second, &ignored) == LEVIN_OK && files_same(first, second);
}

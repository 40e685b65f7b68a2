/* Paths as users write them, and as text formats can hold them.
 *
 * The shell expands nothing in `--option=~/x` or in YAML, so options of the type LEVIN_OPTION_PATH
 * are expanded here. JSON and YAML hold only UTF-8, so any other path is stored as a file:// URL,
 * which expands to the same bytes again. */
#ifndef LEVIN_CORE_PATHS_H
#define LEVIN_CORE_PATHS_H

#include <jansson.h>
#include <levin/types.h>
#include <limits.h>

/* Expands ~, ~USER and file://. Refuses any other URL, and a variable that was left unexpanded.
 * `option` is for messages. */
levin_status path_expand(const char *option, const char *text, char path[PATH_MAX],
                         levin_error *error);

typedef struct path_text {
    char text[3 * PATH_MAX];
} path_text;

/* The path itself if it is UTF-8, and otherwise its file:// URL. */
path_text path_to_text(const char *path);
/* That text as JSON; null for NULL. */
json_t *json_path(const char *path);
/* Whether two values of a path option name the same file. */
int paths_same(const char *left, const char *right);

#endif

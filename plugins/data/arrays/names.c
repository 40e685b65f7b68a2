#include "plugins/data/arrays/names.h"

#include <string.h>
#include <strings.h>

typedef struct keyword {
    const char *text;
    int value;
} keyword;

static const keyword roles[] = {{"x", INPUTS},        {"images", INPUTS}, {"inputs", INPUTS},
                                {"features", INPUTS}, {"y", TARGETS},     {"labels", TARGETS},
                                {"targets", TARGETS}, {NULL, ROLES}};
static const keyword splits[] = {
    {"train", LEVIN_PART_TRAIN},      {"val", LEVIN_PART_VALIDATION},
    {"valid", LEVIN_PART_VALIDATION}, {"validation", LEVIN_PART_VALIDATION},
    {"test", LEVIN_PART_TEST},        {NULL, -1}};

static int keyword_lookup(const keyword *keywords, const char *text, size_t length)
{
    while (keywords->text &&
           (strlen(keywords->text) != length || strncasecmp(keywords->text, text, length) != 0))
        keywords++;
    return keywords->value;
}

/* Removes a split from the end or else the start of a name, and returns it; or returns -1. */
static int strip_split(const char **name, size_t *length)
{
    static const char separators[] = "_-.";
    const size_t first_end = strcspn(*name, separators);
    if (first_end >= *length)
        return -1;
    size_t last = *length;
    while (!strchr(separators, (*name)[last - 1]))
        last--;
    int part = keyword_lookup(splits, *name + last, *length - last);
    if (part >= 0) {
        *length = last - 1;
    } else if ((part = keyword_lookup(splits, *name, first_end)) >= 0) {
        *name += first_end + 1;
        *length -= first_end + 1;
    }
    return part;
}

parsed_name name_parse(const char *name)
{
    size_t length = strlen(name);
    const char *suffix = "";
    int part = strip_split(&name, &length);
    /* In labels_val_offsets, the split precedes the suffix. */
    if (part < 0 &&
        (path_has_suffix(name, OFFSETS_SUFFIX) || path_has_suffix(name, LENGTHS_SUFFIX))) {
        suffix = strrchr(name, '_');
        length -= strlen(suffix);
        part = strip_split(&name, &length);
    }
    const int role = keyword_lookup(roles, name, length);
    parsed_name parsed = {.part = part < 0 ? LEVIN_PART_TRAIN : part,
                          .role = *suffix ? ROLES : role};
    (void)snprintf(parsed.stem.text, sizeof parsed.stem.text, "%.*s%s", (int)length, name, suffix);
    if (role < ROLES && length == 1)
        parsed.stem.text[0] = role == INPUTS ? 'x' : 'y';
    return parsed;
}

levin_status name_fail_duplicate(const archive *file, size_t first, size_t second,
                                 levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID,
                      "%s has both %s and %s, which would serve the same purpose. Keep one.",
                      file->path, archive_name_at(file, first).text,
                      archive_name_at(file, second).text);
}

/* Arrays that are named for what they hold: x and y, or x_train, y_train, x_test and so on. */
#include "plugins/data/arrays/archive.h"
#include "plugins/data/common/pairs.h"

#include <string.h>
#include <strings.h>

enum { INPUTS, TARGETS, ROLES };

typedef struct word {
    const char *text;
    int meaning;
} word;

static const word roles[] = {{"x", INPUTS},        {"images", INPUTS}, {"inputs", INPUTS},
                             {"features", INPUTS}, {"y", TARGETS},     {"labels", TARGETS},
                             {"targets", TARGETS}, {NULL, -1}};
static const word parts[] = {
    {"train", LEVIN_PART_TRAIN},      {"val", LEVIN_PART_VALIDATION},
    {"valid", LEVIN_PART_VALIDATION}, {"validation", LEVIN_PART_VALIDATION},
    {"test", LEVIN_PART_TEST},        {NULL, -1}};

static int meaning_of(const word *words, const char *text, size_t length)
{
    while (words->text &&
           (strlen(words->text) != length || strncasecmp(words->text, text, length) != 0))
        words++;
    return words->meaning;
}

/* Reads ROLE, ROLE_PART or PART_ROLE. Returns 0 for any other name. */
static int parse_name(const char *name, int *part, int *role)
{
    const size_t first = strcspn(name, "_-.");
    const char *second = name[first] ? name + first + 1 : "train";
    *role = meaning_of(roles, name, first);
    *part = meaning_of(parts, second, strlen(second));
    if (*role < 0) {
        *role = meaning_of(roles, second, strlen(second));
        *part = meaning_of(parts, name, first);
    }
    return *role >= 0 && *part >= 0;
}

/* An array's index plus one, by part and role; 0 where there is none. */
typedef size_t contents[LEVIN_PART_PREDICT][ROLES];

static levin_status list(const archive *file, contents found, levin_error *error)
{
    for (size_t i = 0; i < file->count; i++) {
        const archive_name name = archive_name_at(file, i);
        int part = 0, role = 0;
        if (!parse_name(name.text, &part, &role))
            continue;
        if (found[part][role])
            return levin_fail(
                error, LEVIN_INVALID,
                "%s has both %s and %s, which would serve the same purpose. Keep one.", file->path,
                archive_name_at(file, found[part][role] - 1).text, name.text);
        found[part][role] = i + 1;
    }
    return LEVIN_OK;
}

static levin_status missing(const archive *file, int part, int role, levin_error *error)
{
    enum { SHOWN = 8 };
    static const char *const wanted[][ROLES] = {
        {"x or x_train", "y or y_train"}, {"x_val", "y_val"}, {"x_test", "y_test"}};
    if (file->format == ARCHIVE_NPY)
        return levin_fail(error, LEVIN_INVALID,
                          "%s holds one array, which serves only for `levin predict`. Save inputs "
                          "and targets together: numpy.savez(path, x=x, y=y).",
                          file->path);
    char names[SHOWN * (sizeof(archive_name) + 2)] = "nothing";
    size_t length = 0;
    for (size_t i = 0; i < file->count && i < SHOWN; i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                                   archive_name_at(file, i).text);
    return levin_fail(error, LEVIN_INVALID, "%s has no array named %s. It holds %s%s.", file->path,
                      wanted[part][role], names, file->count > SHOWN ? " and more" : "");
}

static levin_status open_part(source *self, const archive *file, const levin_data_request *request,
                              levin_dataset *dataset, levin_error *error)
{
    contents found = {0};
    LEVIN_TRY(list(file, found, error));
    int present[LEVIN_PART_PREDICT];
    for (int part = 0; part < LEVIN_PART_PREDICT; part++)
        present[part] = found[part][INPUTS] || found[part][TARGETS];
    const int part = request_part(request, present);
    dataset->count = 0;
    if (part < 0)
        return request_takes_whole_file(request) ? missing(file, 0, INPUTS, error) : LEVIN_OK;
    if (!found[part][INPUTS])
        return missing(file, part, INPUTS, error);
    if (!found[part][TARGETS] && request->part != LEVIN_PART_PREDICT) {
        if (request_takes_whole_file(request))
            return missing(file, part, TARGETS, error);
        levin_say(self->host, LEVIN_WARNING, "%s: %s has no targets, so it is left out.",
                  file->path, archive_name_at(file, found[part][INPUTS] - 1).text);
        return LEVIN_OK;
    }

    const int labelled = found[part][TARGETS] && !request_ignores_targets(request);
    archive_name names[ROLES];
    array values[ROLES];
    for (int role = 0; role <= (labelled ? TARGETS : INPUTS); role++) {
        names[role] = archive_name_at(file, found[part][role] - 1);
        values[role] = (array){file->path, names[role].text};
        LEVIN_TRY(archive_read(file, self, found[part][role] - 1, &values[role], error));
    }
    return pairs_open(self, request, &values[INPUTS], labelled ? &values[TARGETS] : NULL, dataset,
                      error);
}

static levin_status arrays_open(void *self, const levin_data_request *request,
                                levin_dataset *dataset, levin_error *error)
{
    const char *path = NULL;
    archive file = {0};
    LEVIN_TRY(source_path(self, request, &path, error));
    levin_status status = archive_open(&file, path, error);
    if (status == LEVIN_OK)
        status = open_part(self, &file, request, dataset, error);
    archive_close(&file);
    return status;
}

static int32_t arrays_recognise(void *self, const char *path)
{
    (void)self;
    return archive_format(path) != 0;
}

static const levin_option options[] = {SOURCE_PATH_OPTION, PAIRS_CLASSES_OPTION};
static const levin_data table = {sizeof table, arrays_recognise, arrays_open, pairs_fill};
static const levin_plugin plugin = {
    sizeof plugin, LEVIN_COUNT(options),    options,
    &table,        .create = source_create, .destroy = source_destroy};

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "arrays", "", "1.0", 10,
             "Arrays x and y in a .safetensors or .npz file");

/* The `arrays` plugin. An array's name gives its role and split: x and y, or x_train, y_test,
 * ... */
#include "plugins/common/plugin.h"
#include "plugins/data/arrays/archive.h"
#include "plugins/data/common/tensor_dataset.h"

#include <string.h>
#include <strings.h>

enum { INPUTS, TARGETS, ROLES };

typedef struct keyword {
    const char *text;
    int value;
} keyword;

static const keyword roles[] = {{"x", INPUTS},        {"images", INPUTS}, {"inputs", INPUTS},
                                {"features", INPUTS}, {"y", TARGETS},     {"labels", TARGETS},
                                {"targets", TARGETS}, {NULL, -1}};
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

/* Parses ROLE, ROLE_SPLIT or SPLIT_ROLE. Returns 0 for any other name. */
static int parse_name(const char *name, int *part, int *role)
{
    const size_t first = strcspn(name, "_-.");
    const char *second = name[first] ? name + first + 1 : "train";
    *role = keyword_lookup(roles, name, first);
    *part = keyword_lookup(splits, second, strlen(second));
    if (*role < 0) {
        *role = keyword_lookup(roles, second, strlen(second));
        *part = keyword_lookup(splits, name, first);
    }
    return *role >= 0 && *part >= 0;
}

/* An array's index plus one, by part and role; 0 where there is none. */
typedef size_t array_index[LEVIN_PART_PREDICT][ROLES];

static levin_status list(const archive *file, array_index found, levin_error *error)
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

static levin_status fail_missing(const archive *file, int part, int role, levin_error *error)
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

static levin_status open_part(data_source *self, const archive *file,
                              const levin_data_request *request, levin_dataset *dataset,
                              levin_error *error)
{
    array_index found = {0};
    LEVIN_TRY(list(file, found, error));
    int exists[LEVIN_PART_PREDICT];
    for (int part = 0; part < LEVIN_PART_PREDICT; part++)
        exists[part] = found[part][INPUTS] || found[part][TARGETS];
    const int part = request_split(request, exists);
    dataset->count = 0;
    if (part < 0)
        return request_wants_main_split(request) ? fail_missing(file, 0, INPUTS, error) : LEVIN_OK;
    if (!found[part][INPUTS])
        return fail_missing(file, part, INPUTS, error);
    if (!found[part][TARGETS] && request->part != LEVIN_PART_PREDICT) {
        if (request_wants_main_split(request))
            return fail_missing(file, part, TARGETS, error);
        levin_say(self->host, LEVIN_WARNING, "%s: %s has no targets, so it is left out.",
                  file->path, archive_name_at(file, found[part][INPUTS] - 1).text);
        return LEVIN_OK;
    }

    const int has_targets = found[part][TARGETS] && !request_ignores_targets(request);
    archive_name names[ROLES];
    array values[ROLES];
    for (int role = 0; role <= (has_targets ? TARGETS : INPUTS); role++) {
        names[role] = archive_name_at(file, found[part][role] - 1);
        values[role] = (array){file->path, names[role].text};
        LEVIN_TRY(archive_read(file, self, found[part][role] - 1, &values[role], error));
    }
    return tensor_dataset_open(self, request, &values[INPUTS],
                               has_targets ? &values[TARGETS] : NULL, dataset, error);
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

static const levin_option options[] = {SOURCE_PATH_OPTION, CLASSES_OPTION};
static const levin_data table = {sizeof table, arrays_recognise, arrays_open, tensor_dataset_fill};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = source_create, .destroy = source_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "arrays", "", "1.0", 10,
             "Arrays x and y in a .safetensors or .npz file");

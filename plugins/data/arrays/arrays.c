/* The `arrays` plugin: an archive of named arrays. A model that takes named fields gets all of
 * them (fields.h). Any other gets an input and a target, found by their names' roles (names.h). */
#include "plugins/common/plugin.h"
#include "plugins/data/arrays/fields.h"
#include "plugins/data/arrays/names.h"
#include "plugins/data/common/field_dataset.h"
#include "plugins/data/common/tensor_dataset.h"

#include <config.h>
#include <string.h>

/* A data set's handle. */
typedef struct opened_set {
    int has_fields;
    void *handle; /* A field_dataset's if so, and otherwise a tensor_dataset's. */
} opened_set;

/* An array's index plus one, by part and role; 0 where there is none. */
typedef size_t array_index[LEVIN_PART_PREDICT][ROLES];

static levin_status list(const archive *file, array_index found, name_list *unused,
                         levin_error *error)
{
    for (size_t i = 0; i < file->count; i++) {
        const archive_name name = archive_name_at(file, i);
        const parsed_name parsed = name_parse(name.text);
        if (parsed.role == ROLES)
            name_list_add(unused, "", name.text);
        else if (found[parsed.part][parsed.role])
            return name_fail_duplicate(file, found[parsed.part][parsed.role] - 1, i, error);
        else
            found[parsed.part][parsed.role] = i + 1;
    }
    return LEVIN_OK;
}

static levin_status fail_missing(const archive *file, int part, int role, levin_error *error)
{
    static const char *const wanted[][ROLES] = {
        {"x or x_train", "y or y_train"}, {"x_val", "y_val"}, {"x_test", "y_test"}};
    if (file->format == ARCHIVE_NPY)
        return levin_fail(error, LEVIN_INVALID,
                          "%s holds one array, which serves only for `levin predict`. Save inputs "
                          "and targets together: numpy.savez(path, x=x, y=y).",
                          file->path);
    name_list names = {"nothing"};
    for (size_t i = 0; i < file->count; i++)
        name_list_add(&names, "", archive_name_at(file, i).text);
    return levin_fail(error, LEVIN_INVALID, "%s has no array named %s. It holds %s.", file->path,
                      wanted[part][role], names.text);
}

static levin_status open_pair(data_source *self, const archive *file,
                              const levin_data_request *request, levin_dataset *dataset,
                              levin_error *error)
{
    array_index found = {0};
    name_list unused = {""};
    LEVIN_TRY(list(file, found, &unused, error));
    int exists[LEVIN_PART_PREDICT];
    for (int part = 0; part < LEVIN_PART_PREDICT; part++)
        exists[part] = found[part][INPUTS] || found[part][TARGETS];
    const int part = request_split(request, exists);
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

    if (unused.count && request_wants_main_split(request))
        levin_say(self->host, LEVIN_WARNING,
                  "%s: this model takes only an input and a target, so these arrays are not used: "
                  "%s. Name validation data x_val and y_val, and test data x_test and y_test. "
                  "Other arrays serve a model with inputs of those names, such as a .pt2 file.",
                  file->path, unused.text);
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

/* A language model takes either the field input_ids, or an input and a target of tokens. */
static int is_token_pair(const levin_host *host, const archive *file)
{
    int has_inputs = 0;
    for (size_t i = 0; i < file->count; i++) {
        const parsed_name parsed = name_parse(archive_name_at(file, i).text);
        if (strcmp(parsed.stem.text, "input_ids") == 0)
            return 0;
        has_inputs |= parsed.role == INPUTS;
    }
    return has_inputs && host->run_option(host, "model.context")->integer > 0;
}

static levin_status arrays_open(void *self, const levin_data_request *request,
                                levin_dataset *dataset, levin_error *error)
{
    const char *path = NULL;
    archive file = {0};
    LEVIN_TRY(source_path(self, request, &path, error));
    opened_set *set = source_allocate(self, sizeof *set);
    if (!set)
        return out_of_memory(error);
    levin_status status = archive_open(&file, path, error);
    if (status == LEVIN_OK) {
        set->has_fields =
            request->takes_fields && !is_token_pair(((data_source *)self)->host, &file);
        status = (set->has_fields ? fields_open : open_pair)(self, &file, request, dataset, error);
    }
    archive_close(&file);
    set->handle = dataset->handle;
    dataset->handle = set;
    return status;
}

static levin_status arrays_fill(void *self, void *handle, const levin_batch *batch,
                                levin_error *error)
{
    const opened_set *set = handle;
    return (set->has_fields ? field_dataset_fill : tensor_dataset_fill)(self, set->handle, batch,
                                                                        error);
}

static int64_t arrays_length(void *self, void *handle, int64_t index)
{
    const opened_set *set = handle;
    return set->has_fields ? field_dataset_length(self, set->handle, index) : 1;
}

static int32_t arrays_recognise(void *self, const char *path)
{
    (void)self;
    return archive_format(path) != 0;
}

static const levin_option options[] = {SOURCE_PATH_OPTION, CLASSES_OPTION};
static const levin_data table = {sizeof table, arrays_recognise, arrays_open, arrays_fill,
                                 .length = arrays_length};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = source_create, .destroy = source_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "arrays", "", PACKAGE_VERSION, 10,
             "Named arrays in a .safetensors or .npz file");

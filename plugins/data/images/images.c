/* The `images` plugin: folders of JPEG, PNG and WebP files, as torchvision's ImageFolder.
 *
 *   walk.c, listing.c   find a part's files and classes, once on each machine
 *   image.c             decodes a file, through jpeg.c, png.c or webp.c
 *   transform.c         crops, resizes and normalises it, as settings.c has decided
 *
 * The first folder with classes numbers them. Checkpoints keep their names, by which the folders of
 * any later data are matched. */
#include "plugins/common/plugin.h"
#include "plugins/data/common/unicode.h"
#include "plugins/data/images/directory.h"
#include "plugins/data/images/listing.h"
#include "plugins/data/images/settings.h"
#include "sdk/support/plural.h"

#include <config.h>
#include <inttypes.h>
#include <jansson.h>
#include <levin/random.h>
#include <string.h>

typedef struct images {
    data_source source;
    json_t *classes; /* Their names, or NULL until they are known. */
    char cell[PATH_MAX];
} images;

typedef struct image_dataset {
    listing list;
    transform transform;
    uint32_t augment;
    int32_t *labels; /* By the listing's folder; NULL in prediction. */
    char root[];
} image_dataset;

DEFINE_CREATE(images, .source.host = host)

static void images_destroy(void *self)
{
    json_decref(((images *)self)->classes);
    source_destroy(self);
}

static bool is_list_of_names(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return false;
    return json_array_size(list) > 0;
}

static levin_status images_save_state(void *self, const levin_sink *sink, levin_error *error)
{
    const json_t *classes = ((images *)self)->classes;
    if (!classes)
        return LEVIN_OK;
    char *text = json_dumps(classes, JSON_COMPACT);
    const levin_status status =
        text ? sink->write(sink->context, text, strlen(text), error) : out_of_memory(error);
    free(text);
    return status;
}

static levin_status images_load_state(void *context, levin_bytes state, levin_error *error)
{
    images *self = context;
    if (state.size == 0)
        return LEVIN_OK;
    json_decref(self->classes);
    self->classes = json_loadb(state.data, state.size, 0, NULL);
    return is_list_of_names(self->classes)
               ? LEVIN_OK
               : levin_fail(error, LEVIN_INVALID, "the checkpoint's list of classes is damaged.");
}

static const char *folder_name(const image_dataset *set, int64_t index)
{
    return set->list.names + set->list.folders[index];
}

static levin_status learn_classes(images *self, const image_dataset *set,
                                  const levin_data_request *request, levin_error *error)
{
    const int64_t count = set->list.folder_count;
    if (request->expected && request->expected->classes != count)
        return levin_fail(error, LEVIN_INVALID,
                          "%.400s has %" PRId64 " class folder%s, but the model has %" PRId64
                          " classes, and no names to match them by.",
                          set->root, count, plural(count), request->expected->classes);
    self->classes = json_array();
    for (int64_t i = 0; i < count; i++) {
        const char *name = folder_name(set, i);
        if (unicode_valid_size((levin_bytes){name, strlen(name)}) < strlen(name))
            return levin_fail(error, LEVIN_INVALID,
                              "%.400s: the name of the folder %s is not UTF-8. Rename it.",
                              set->root, name);
        if (json_array_append_new(self->classes, json_string(name)) != 0)
            return out_of_memory(error);
    }
    return LEVIN_OK;
}

/* Returns the index of the listing's folder of that name, or -1. */
static int64_t find_folder(const image_dataset *set, const char *name)
{
    for (int64_t low = 0, high = set->list.folder_count; low < high;) {
        const int64_t middle = (low + high) / 2;
        const int order = strcmp(name, folder_name(set, middle));
        if (order == 0)
            return middle;
        *(order < 0 ? &high : &low) = middle + (order > 0);
    }
    return -1;
}

static levin_status label_folders(images *self, image_dataset *set, levin_error *error)
{
    const size_t size = (size_t)set->list.folder_count * sizeof *set->labels;
    set->labels = source_allocate(&self->source, size);
    if (!set->labels)
        return out_of_memory(error);
    memset(set->labels, -1, size);
    name_list known = {0};
    for (size_t label = 0; label < json_array_size(self->classes); label++) {
        const char *name = json_string_value(json_array_get(self->classes, label));
        const int64_t folder = find_folder(set, name);
        if (folder >= 0)
            set->labels[folder] = (int32_t)label;
        name_list_add(&known, "'", name);
    }
    for (int64_t folder = 0; folder < set->list.folder_count; folder++)
        if (set->labels[folder] < 0)
            return levin_fail(error, LEVIN_INVALID,
                              "%.200s has the class '%s', but the model's classes are %s.",
                              set->root, folder_name(set, folder), known.text);
    return LEVIN_OK;
}

static levin_status describe(const images *self, const levin_data_request *request,
                             image_dataset *set, levin_dataset *dataset, levin_error *error)
{
    static const char *const columns[] = {"path"};
    const int64_t shape[] = {set->transform.channels, set->transform.size, set->transform.size};
    dataset->schema.input = levin_tensor_of(NULL, LEVIN_F32, LEVIN_COUNT(shape), shape);
    if (request->expected) {
        LEVIN_TRY(shape_check("the images, at this --data.size,", &dataset->schema.input,
                              &request->expected->input, error));
        dataset->schema.input = request->expected->input;
    }
    if (self->classes) {
        dataset->schema.target = levin_tensor_of(NULL, LEVIN_I32, 0, NULL);
        dataset->schema.classes = (int64_t)json_array_size(self->classes);
    }
    dataset->count = set->list.file_count;
    dataset->fingerprint = set->list.fingerprint;
    dataset->handle = set;
    dataset->columns = columns;
    dataset->column_count = LEVIN_COUNT(columns);
    dataset->flags = LEVIN_DATASET_OPTIONAL_INPUTS | LEVIN_DATASET_SLOW_FILL;
    return LEVIN_OK;
}

static levin_status images_open(void *context, const levin_data_request *request,
                                levin_dataset *dataset, levin_error *error)
{
    images *self = context;
    const char *root = NULL;
    LEVIN_TRY(source_path(&self->source, request, &root, error));
    image_dataset *set = source_allocate(&self->source, sizeof *set + strlen(root) + 1);
    if (!set)
        return out_of_memory(error);
    memcpy(set->root, root, strlen(root) + 1);
    LEVIN_TRY(settings_resolve(self->source.host, &set->transform, &set->augment, error));
    if (request->part != LEVIN_PART_TRAIN)
        set->augment = 0;
    LEVIN_TRY(listing_open(&set->list, &self->source, root, request, error));
    const int64_t count = set->list.file_count, classes = set->list.folder_count;
    if (count == 0)
        return LEVIN_OK;
    if (request->part != LEVIN_PART_PREDICT && !self->classes)
        LEVIN_TRY(learn_classes(self, set, request, error));
    if (request->part != LEVIN_PART_PREDICT)
        LEVIN_TRY(label_folders(self, set, error));
    if (request->part == LEVIN_PART_TRAIN)
        levin_say(self->source.host, LEVIN_NOTE,
                  "%.400s: %" PRId64 " image%s of %" PRId64 " class%s, resized to %" PRId64
                  " by %" PRId64,
                  root, count, plural(count), classes, classes == 1 ? "" : "es",
                  set->transform.size, set->transform.size);
    return describe(self, request, set, dataset, error);
}

static levin_status path_of(const image_dataset *set, int64_t index, char path[PATH_MAX],
                            levin_error *error)
{
    return walk_path(path, set->root, set->list.names + set->list.files[index].name, error);
}

static levin_status fill_inputs(const image_dataset *set, const levin_batch *batch,
                                transform_state *state, levin_error *error)
{
    const int64_t values = set->transform.channels * set->transform.size * set->transform.size;
    const uint32_t augment = batch->part == LEVIN_PART_TRAIN ? set->augment : 0;
    for (int64_t i = 0; i < batch->count; i++) {
        char path[PATH_MAX];
        LEVIN_TRY(path_of(set, batch->indices[i], path, error));
        LEVIN_TRY(transform_apply(&set->transform, state, path, augment,
                                  levin_random(batch->random_key, (uint64_t)batch->indices[i]),
                                  (float *)batch->inputs + i * values, error));
    }
    return LEVIN_OK;
}

static levin_status images_fill(void *self, void *handle, const levin_batch *batch,
                                levin_error *error)
{
    const levin_host *host = ((images *)self)->source.host;
    const image_dataset *set = handle;
    for (int64_t i = 0; batch->targets && i < batch->count; i++)
        ((int32_t *)batch->targets)[i] =
            set->labels ? set->labels[set->list.files[batch->indices[i]].folder] : 0;
    if (!batch->inputs)
        return LEVIN_OK;
    transform_state state = {0};
    const levin_status status = fill_inputs(set, batch, &state, error);
    transform_state_free(&state);
    if (status != LEVIN_INVALID || host->run_option(host, "data.skip-broken")->integer)
        return status;
    const levin_error cause = *error;
    return levin_fail(error, status, "%.900s --data.skip-broken leaves such files out.",
                      cause.message);
}

static const char *images_cell(void *context, void *handle, int64_t index, uint32_t column)
{
    (void)column;
    images *self = context;
    levin_error ignored; /* The image has been read by this path. */
    (void)path_of(handle, index, self->cell, &ignored);
    return self->cell;
}

static const char *images_class_name(void *self, int64_t index)
{
    return json_string_value(json_array_get(((images *)self)->classes, (size_t)index));
}

static int32_t images_recognise(void *self, const char *path)
{
    (void)self;
    return path_has_images(path);
}

enum { REALS = LEVIN_OPTION_REAL | LEVIN_OPTION_LIST };

static const levin_option options[] = {
    SOURCE_PATH_OPTION,
    {"size", LEVIN_OPTION_INTEGER, NULL, "The side of the model's input (default: its own, or 224)",
     "[1,8192]"},
    {"channels", LEVIN_OPTION_TEXT, NULL,
     "1 for grey, or 3 for colour (default: the model's, or 3)", "1|3"},
    {"crop-pct", LEVIN_OPTION_REAL, NULL,
     "The share of the shorter side that a centre crop keeps (default: the model's, or 0.875)",
     "[0.01,1]"},
    {"interpolation", LEVIN_OPTION_TEXT, NULL, "How to resize (default: the model's, or bilinear)",
     "bilinear|bicubic"},
    {"mean", REALS, NULL, "What to subtract from red, green and blue (default: the model's)",
     "[-1000,1000]"},
    {"std", REALS, NULL, "What to divide them by then (default: the model's)", "[1e-6,1000]"},
    {"augment", LEVIN_OPTION_TEXT | LEVIN_OPTION_LIST, "crop,flip",
     "What varies at random in training", "crop|flip|none"},
    {"crop-scale", LEVIN_OPTION_REAL, "0.08",
     "The least share of the area that a random crop takes", "(0,1]"},
    {"skip-broken", LEVIN_OPTION_BOOLEAN, "false",
     "Decode every image first, and leave out those that fail"},
    {"max-pixels", LEVIN_OPTION_INTEGER, "134217728", "Refuse a larger image", "[1,2000000000]"},
};

static const levin_data table = {sizeof table, images_recognise,  images_open,
                                 images_fill,  images_class_name, .cell = images_cell};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = images_destroy,
              .save_state = images_save_state, .load_state = images_load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "images", "", PACKAGE_VERSION, 5,
             "Folders of JPEG, PNG and WebP images, one for each class");

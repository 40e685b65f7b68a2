/* MNIST-style data: a folder with a file of images and one of labels for each part. */
#include "plugins/common/plugin.h"
#include "plugins/data/common/tensor_dataset.h"
#include "plugins/data/idx/format.h"
#include "sdk/support/files.h"

#include <config.h>
#include <dirent.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

enum { IMAGES, LABELS, ROLES };

static const char *const role_names[ROLES] = {"images", "labels"};

/* Paths by part and role; empty where there is no such file. */
typedef struct listing {
    char paths[LEVIN_PART_PREDICT][ROLES][PATH_MAX];
    int count;
} listing;

static int has_file_type(const char *path, mode_t kind)
{
    struct stat info;
    return stat(path, &info) == 0 && (info.st_mode & S_IFMT) == kind;
}

static size_t length_without_gz(const char *name)
{
    return strlen(name) - (path_has_suffix(name, ".gz") ? 3 : 0);
}

/* Accepts train-images-idx3-ubyte, train-images.idx3-ubyte and train-images, with or without .gz,
 * but not what lies beside them, such as train-labels.csv or a checksum. */
static int role_of(const char *name)
{
    const size_t length = length_without_gz(name);
    const char *dot = memrchr(name, '.', length);
    if (name[0] == '.' ||
        (dot && strncasecmp(dot, ".idx", 4) != 0 && strncasecmp(dot, ".ubyte", 6) != 0))
        return -1;
    return strcasestr(name, "label") ? LABELS : strcasestr(name, "image") ? IMAGES : -1;
}

static int part_of(const char *name)
{
    if (strcasestr(name, "train"))
        return LEVIN_PART_TRAIN;
    if (strcasestr(name, "t10k") || strcasestr(name, "test"))
        return LEVIN_PART_TEST;
    return strcasestr(name, "val") ? LEVIN_PART_VALIDATION : -1;
}

static levin_status list_file(listing *files, const char *folder, const char *name,
                              levin_error *error)
{
    const int part = part_of(name), role = role_of(name);
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, folder, name, error));
    if (part < 0 || role < 0 || has_file_type(path, S_IFDIR))
        return LEVIN_OK;
    char *slot = files->paths[part][role];
    const size_t length = length_without_gz(path);
    if (*slot && length != length_without_gz(slot))
        return levin_fail(
            error, LEVIN_INVALID,
            "%.400s and %.400s are both %s of the same part. Keep one set in a folder.", slot, path,
            role_names[role]);
    /* An uncompressed file wins over its .gz copy, because it can be mapped. */
    if (!*slot || length == strlen(path))
        memcpy(slot, path, strlen(path) + 1);
    files->count++;
    return LEVIN_OK;
}

static levin_status list_folder(listing *files, const char *folder, levin_error *error)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return file_fail(error, LEVIN_INVALID, "open", folder);
    levin_status status = LEVIN_OK;
    for (const struct dirent *entry; status == LEVIN_OK && (entry = readdir(entries));)
        status = list_file(files, folder, entry->d_name, error);
    closedir(entries);
    return status;
}

/* Lists an images file that was named directly, and the labels file beside it if there is one. */
static levin_status list_single_file(listing *files, const char *path, levin_error *error)
{
    char *labels = files->paths[LEVIN_PART_TRAIN][LABELS];
    LEVIN_TRY(path_join(files->paths[LEVIN_PART_TRAIN][IMAGES], "", path, error));
    LEVIN_TRY(path_join(labels, "", path, error));
    char *name = basename(labels), *role = strstr(name, "images"), *rank = strstr(name, "idx3");
    for (size_t i = 0; role && role_names[LABELS][i]; i++)
        role[i] = role_names[LABELS][i];
    if (rank)
        rank[3] = '1';
    if (!role || !has_file_type(labels, S_IFREG))
        *labels = '\0';
    return LEVIN_OK;
}

static levin_status list(listing *files, const char *path, levin_error *error)
{
    if (has_file_type(path, S_IFREG))
        return list_single_file(files, path, error);
    LEVIN_TRY(list_folder(files, path, error));
    /* torchvision keeps its downloads in raw/. */
    char raw[PATH_MAX];
    LEVIN_TRY(path_join(raw, path, "raw", error));
    return files->count == 0 && has_file_type(raw, S_IFDIR) ? list_folder(files, raw, error)
                                                            : LEVIN_OK;
}

static int32_t idx_recognise(void *self, const char *path)
{
    (void)self;
    if (has_file_type(path, S_IFDIR)) {
        listing files = {0};
        levin_error ignored;
        return list(&files, path, &ignored) != LEVIN_OK || files.count > 0;
    }
    /* The magic number alone is not enough: a token file could start with the same bytes. */
    uint8_t start[4];
    return role_of(basename(path)) == IMAGES || path_has_suffix(path, ".idx") ||
           path_has_suffix(path, ".idx.gz") ||
           (!strchr(basename(path), '.') && path_peek(path, start, 4) && idx_has_magic(start));
}

static levin_status fail_missing(const char *path, int part, int role, levin_error *error)
{
    static const char *const prefixes[] = {"train", "val", "t10k"};
    return levin_fail(error, LEVIN_INVALID,
                      "a file of %s is missing for %s: there is none like %s-%s-idx%d-ubyte, plain "
                      "or gzipped.",
                      role_names[role], path, prefixes[part], role_names[role],
                      role == IMAGES ? 3 : 1);
}

static levin_status idx_open(void *self, const levin_data_request *request, levin_dataset *dataset,
                             levin_error *error)
{
    const char *path = NULL;
    listing files = {0};
    LEVIN_TRY(source_path(self, request, &path, error));
    LEVIN_TRY(list(&files, path, error));
    int exists[LEVIN_PART_PREDICT];
    for (int part = 0; part < LEVIN_PART_PREDICT; part++)
        exists[part] = *files.paths[part][IMAGES] || *files.paths[part][LABELS];
    const int part = request_split(request, exists);
    dataset->count = 0;
    if (part < 0)
        return request_wants_main_split(request) ? fail_missing(path, 0, IMAGES, error) : LEVIN_OK;

    array images = {files.paths[part][IMAGES], "the images"};
    array labels = {files.paths[part][LABELS], "the labels"};
    if (!*images.path || (!*labels.path && request->part != LEVIN_PART_PREDICT))
        return fail_missing(path, part, *images.path ? LABELS : IMAGES, error);
    const int has_targets = *labels.path && !request_ignores_targets(request);
    LEVIN_TRY(idx_read(self, &images, error));
    if (has_targets)
        LEVIN_TRY(idx_read(self, &labels, error));
    if (has_targets && (images.rank == 1 || labels.rank > 2))
        return levin_fail(error, LEVIN_INVALID,
                          "%.400s has the shape %s and %.400s has %s, which are not images and "
                          "their labels. Check that the files are not mixed up.",
                          images.path, shape_list(images.rank, images.shape).text, labels.path,
                          shape_list(labels.rank, labels.shape).text);
    return tensor_dataset_open(self, request, &images, has_targets ? &labels : NULL, dataset,
                               error);
}

static const levin_option options[] = {SOURCE_PATH_OPTION, CLASSES_OPTION};
static const levin_data table = {sizeof table, idx_recognise, idx_open, tensor_dataset_fill};
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = source_create, .destroy = source_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_DATA, "idx", "mnist", PACKAGE_VERSION, 50,
             "A folder of MNIST-style files, plain or gzipped");

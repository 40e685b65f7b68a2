#include "plugins/data/images/walk.h"

#include "plugins/data/common/source.h"
#include "plugins/data/images/directory.h"

#include <string.h>
#include <strings.h>

enum { MAX_DEPTH = 32 };

/* What is left out. Each kind brings one warning. */
enum { OTHER_FILES, LOOSE_IMAGES, EMPTY_FOLDERS, OTHER_FOLDERS, OMISSIONS };
static const char *const OMISSION_TEXTS[OMISSIONS] = {
    "files that are not named as JPEG, PNG or WebP images",
    "images that are in no class's folder",
    "folders without images",
    "folders that are not named train, val or test",
};

typedef struct walker {
    const levin_host *host;
    const char *root;
    file_list *found;
    buffer path; /* Of the folder that is being read, below the root: empty, or ending in "/". */
    struct stat ancestors[MAX_DEPTH];
    struct omission {
        size_t count;
        char first[256];
    } omitted[OMISSIONS];
} walker;

levin_status walk_path(char path[PATH_MAX], const char *root, const char *name, levin_error *error)
{
    const size_t length = strlen(root);
    const char *slash = *name && length > 0 && root[length - 1] != '/' ? "/" : "";
    if (snprintf(path, PATH_MAX, "%s%s%s", root, slash, name) < PATH_MAX)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID, "a path below %.900s is too long.", root);
}

static void omit(walker *self, int kind, const char *name)
{
    struct omission *omission = &self->omitted[kind];
    if (omission->count++ == 0)
        (void)snprintf(omission->first, sizeof omission->first, "%s%s", self->path.data, name);
}

static void omit_files(walker *self, const directory *folder)
{
    for (size_t i = 0; i < folder->count - folder->folders; i++)
        if (folder->entries[i].kind == ENTRY_IMAGE)
            omit(self, LOOSE_IMAGES, folder->entries[i].name);
}

static levin_status read_folder(walker *self, const char *name, directory *folder,
                                levin_error *error)
{
    char path[PATH_MAX];
    LEVIN_TRY(self->host->check(self->host, error));
    LEVIN_TRY(buffer_printf(&self->path, error, "%s%s", name, *name ? "/" : ""));
    LEVIN_TRY(walk_path(path, self->root, self->path.data, error));
    return directory_read(folder, path, error);
}

/* Undoes `read_folder`. `length` is that of the path before it. */
static void leave_folder(walker *self, size_t length, directory *folder)
{
    if (self->path.data)
        self->path.data[self->path.size = length] = '\0';
    directory_free(folder);
}

static levin_status add_image(walker *self, const char *name, levin_error *error)
{
    file_list *found = self->found;
    const image_file file = {found->names.size, (int64_t)(found->folders.size / sizeof(uint64_t))};
    LEVIN_TRY(buffer_append(&found->names, self->path.data, self->path.size, error));
    LEVIN_TRY(buffer_append(&found->names, name, strlen(name) + 1, error));
    return buffer_append(&found->files, &file, sizeof file, error);
}

static levin_status enter_folder(walker *self, const directory *folder, int depth,
                                 levin_error *error)
{
    for (int above = 0; above < depth; above++)
        if (self->ancestors[above].st_dev == folder->about.st_dev &&
            self->ancestors[above].st_ino == folder->about.st_ino)
            return levin_fail(error, LEVIN_INVALID,
                              "%.400s: %.400s is a link to a folder above it. Remove the link.",
                              self->root, self->path.data);
    if (depth == MAX_DEPTH)
        return levin_fail(error, LEVIN_INVALID, "%.400s: %.400s is more than %d folders deep.",
                          self->root, self->path.data, MAX_DEPTH);
    self->ancestors[depth] = folder->about;
    return LEVIN_OK;
}

/* Adds all images in and below a folder that has been read. */
static levin_status add_images(walker *self, const directory *folder, int depth, levin_error *error)
{
    levin_status status = enter_folder(self, folder, depth, error);
    for (size_t i = 0; i < folder->count && status == LEVIN_OK; i++) {
        const directory_entry *entry = &folder->entries[i];
        if (entry->kind == ENTRY_IMAGE) {
            status = add_image(self, entry->name, error);
        } else if (entry->kind == ENTRY_OTHER) {
            omit(self, OTHER_FILES, entry->name);
        } else {
            const size_t length = self->path.size;
            directory below = {0};
            status = read_folder(self, entry->name, &below, error);
            if (status == LEVIN_OK)
                status = add_images(self, &below, depth + 1, error);
            leave_folder(self, length, &below);
        }
    }
    return status;
}

static levin_status add_class(walker *self, const char *name, levin_error *error)
{
    file_list *found = self->found;
    const size_t length = self->path.size, before = found->files.size;
    directory folder = {0};
    levin_status status = read_folder(self, name, &folder, error);
    if (status == LEVIN_OK)
        status = add_images(self, &folder, 1, error);
    leave_folder(self, length, &folder);
    LEVIN_TRY(status);
    if (found->files.size == before) {
        omit(self, EMPTY_FOLDERS, name);
        return LEVIN_OK;
    }
    const uint64_t offset = found->names.size;
    LEVIN_TRY(buffer_append(&found->names, name, strlen(name) + 1, error));
    return buffer_append(&found->folders, &offset, sizeof offset, error);
}

static levin_status refuse_without_images(const walker *self, const char *where, levin_error *error)
{
    char path[PATH_MAX], others[400] = "";
    LEVIN_TRY(walk_path(path, self->root, self->path.data, error));
    if (self->omitted[OTHER_FILES].count)
        (void)snprintf(others, sizeof others, " Convert other formats, such as %s.",
                       self->omitted[OTHER_FILES].first);
    return levin_fail(error, LEVIN_INVALID, "%.400s has no JPEG, PNG or WebP images%s.%s", path,
                      where, others);
}

static levin_status add_part(walker *self, const directory *part, const levin_data_request *request,
                             levin_error *error)
{
    if (request->part == LEVIN_PART_PREDICT) {
        LEVIN_TRY(add_images(self, part, 0, error));
        return self->found->files.size ? LEVIN_OK : refuse_without_images(self, "", error);
    }
    self->ancestors[0] = part->about;
    omit_files(self, part);
    for (size_t i = 0; i < part->folders; i++)
        LEVIN_TRY(add_class(self, directory_folder(part, i)->name, error));
    /* A fit passes over a test folder without labels, which competitions have. */
    if (self->found->files.size || !request_wants_main_split(request))
        return LEVIN_OK;
    return refuse_without_images(
        self, " in folders that name their classes, as in cat/1.jpg and dog/2.jpg", error);
}

/* Returns the LEVIN_PART_* that a folder is named for, or -1. */
static int part_named(const char *name)
{
    static const char *const names[][3] = {[LEVIN_PART_TRAIN] = {"train", "training"},
                                           [LEVIN_PART_VALIDATION] = {"val", "valid", "validation"},
                                           [LEVIN_PART_TEST] = {"test", "testing"}};
    for (int part = 0; part < LEVIN_PART_PREDICT; part++)
        for (size_t i = 0; i < LEVIN_COUNT(names[part]) && names[part][i]; i++)
            if (strcasecmp(name, names[part][i]) == 0)
                return part;
    return -1;
}

static levin_status is_divided(walker *self, const directory *root, bool *divided,
                               levin_error *error)
{
    size_t parts = 0;
    for (size_t i = 0; i < root->folders; i++)
        parts += part_named(directory_folder(root, i)->name) >= 0;
    *divided = parts > 0 && parts == root->folders;
    for (size_t i = 0; i < root->folders && !*divided; i++) {
        if (part_named(directory_folder(root, i)->name) < 0)
            continue;
        directory part = {0};
        const levin_status status =
            read_folder(self, directory_folder(root, i)->name, &part, error);
        *divided = part.folders > 0;
        leave_folder(self, 0, &part);
        LEVIN_TRY(status);
    }
    return LEVIN_OK;
}

/* `*name` stays NULL if the root has no part that serves the request. */
static levin_status choose_part(walker *self, const directory *root,
                                const levin_data_request *request, const char **name,
                                levin_error *error)
{
    const char *names[LEVIN_PART_PREDICT] = {0};
    int exists[LEVIN_PART_PREDICT] = {0};
    for (size_t i = 0; i < root->folders; i++) {
        const char *each = directory_folder(root, i)->name;
        const int part = part_named(each);
        if (part >= 0 && exists[part]++)
            return levin_fail(error, LEVIN_INVALID, "%.400s has both %s and %s. Rename one.",
                              self->root, names[part], each);
        if (part >= 0)
            names[part] = each;
        else if (request_wants_main_split(request))
            omit(self, OTHER_FOLDERS, each);
    }
    if (request_wants_main_split(request))
        omit_files(self, root);
    const int part = request_split(request, exists);
    *name = part >= 0 ? names[part] : NULL;
    return LEVIN_OK;
}

static levin_status walk_root(walker *self, const directory *root,
                              const levin_data_request *request, levin_error *error)
{
    bool divided = false;
    LEVIN_TRY(is_divided(self, root, &divided, error));
    if (!divided)
        return request_wants_main_split(request) ? add_part(self, root, request, error) : LEVIN_OK;
    const char *name = NULL;
    LEVIN_TRY(choose_part(self, root, request, &name, error));
    if (!name)
        return LEVIN_OK;
    directory part = {0};
    levin_status status = read_folder(self, name, &part, error);
    if (status == LEVIN_OK)
        status = add_part(self, &part, request, error);
    directory_free(&part);
    return status;
}

static levin_status walk_file(walker *self, const levin_data_request *request, levin_error *error)
{
    if (request->part == LEVIN_PART_PREDICT)
        return add_image(self, "", error);
    return levin_fail(error, LEVIN_INVALID,
                      "%.800s is one file, which only `predict` takes. Give a folder with a folder "
                      "for each class.",
                      self->root);
}

levin_status walk(const levin_host *host, const char *root, const levin_data_request *request,
                  file_list *found, levin_error *error)
{
    walker self = {host, root, found};
    struct stat about;
    if (stat(root, &about) == 0 && !S_ISDIR(about.st_mode))
        return walk_file(&self, request, error);
    directory top = {0};
    levin_status status = read_folder(&self, "", &top, error);
    if (status == LEVIN_OK)
        status = walk_root(&self, &top, request, error);
    for (int kind = 0; kind < OMISSIONS && status == LEVIN_OK; kind++)
        if (self.omitted[kind].count)
            levin_say(host, LEVIN_WARNING, "%.400s: %s are left out: %zu, first %s.", root,
                      OMISSION_TEXTS[kind], self.omitted[kind].count, self.omitted[kind].first);
    directory_free(&top);
    buffer_free(&self.path);
    return status;
}

void file_list_free(file_list *self)
{
    buffer_free(&self->files);
    buffer_free(&self->folders);
    buffer_free(&self->names);
}

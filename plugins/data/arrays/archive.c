#include "plugins/data/arrays/archive.h"

#include "plugins/data/common/npy.h"
#include "sdk/support/files.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

int archive_format(const char *path)
{
    char start[10];
    if (path_peek(path, start, sizeof start)) {
        if (memcmp(start + 4, "\0\0\0\0{\"", 6) == 0)
            return ARCHIVE_SAFETENSORS;
        if (memcmp(start, NPY_MAGIC, 6) == 0)
            return ARCHIVE_NPY;
    }
    return path_has_suffix(path, ".safetensors") ? ARCHIVE_SAFETENSORS
           : path_has_suffix(path, ".npz")       ? ARCHIVE_NPZ
           : path_has_suffix(path, ".npy")       ? ARCHIVE_NPY
                                                 : 0;
}

static levin_status open_zip(archive *self, levin_error *error)
{
    int descriptor = -1, code = 0;
    LEVIN_TRY(file_open(self->path, &descriptor, &self->file_size, error));
    errno = 0; /* libzip reports some failed allocations as damage, but errno tells. */
    self->zip = zip_fdopen(descriptor, 0, &code);
    if (self->zip) {
        self->count = (size_t)zip_get_num_entries(self->zip, 0);
        return LEVIN_OK;
    }
    close(descriptor);
    if (errno == ENOMEM)
        return out_of_memory(error);
    zip_error_t failure;
    zip_error_init_with_code(&failure, code);
    levin_error_set(error, "%s is truncated, or is not an .npz file (%s).", self->path,
                    zip_error_strerror(&failure));
    zip_error_fini(&failure);
    return LEVIN_INVALID;
}

levin_status archive_open(archive *self, const char *path, levin_error *error)
{
    self->path = path;
    self->format = archive_format(path);
    if (self->format == ARCHIVE_NPY) {
        self->count = 1;
    } else if (self->format == ARCHIVE_SAFETENSORS) {
        LEVIN_TRY(safetensors_open(&self->tensors, path, error));
        self->count = self->tensors.count;
    } else {
        self->format = ARCHIVE_NPZ;
        LEVIN_TRY(open_zip(self, error));
    }
    return LEVIN_OK;
}

void archive_close(archive *self)
{
    safetensors_close(&self->tensors);
    if (self->zip)
        zip_discard(self->zip);
    *self = (archive){0};
}

archive_name archive_name_at(const archive *self, size_t index)
{
    const char *full = self->format == ARCHIVE_NPY   ? "x"
                       : self->format == ARCHIVE_NPZ ? zip_get_name(self->zip, index, 0)
                                                     : self->tensors.entries[index].name;
    archive_name name;
    (void)snprintf(name.text, sizeof name.text, "%s", full ? full : "");
    if (self->format == ARCHIVE_NPZ && path_has_suffix(name.text, ".npy"))
        name.text[strlen(name.text) - 4] = '\0';
    return name;
}

static levin_status map_tensor(const archive *self, data_source *source,
                               const safetensors_entry *entry, array *values, levin_error *error)
{
    if (!entry->type.kind)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: %s has the type %.20s, which Levin does not read. Save it as F32.",
                          self->path, values->name, entry->dtype);
    values->type = entry->type;
    values->rank = entry->rank;
    memcpy(values->shape, entry->shape, sizeof values->shape);
    LEVIN_TRY(array_validate_shape(values, error));
    levin_bytes file = {0};
    LEVIN_TRY(source_map(source, self->path, &file, error));
    if (file.size != self->tensors.file_size)
        return levin_fail(error, LEVIN_INVALID, "%s changed while it was being read.", self->path);
    values->data = (const char *)file.data + entry->offset;
    return LEVIN_OK;
}

static levin_status read_memory(void *context, void *data, size_t size, size_t *got,
                                levin_error *error)
{
    (void)error;
    levin_bytes *rest = context;
    *got = size < rest->size ? size : rest->size;
    memcpy(data, rest->data, *got);
    *rest = (levin_bytes){(const char *)rest->data + *got, rest->size - *got};
    return LEVIN_OK;
}

static levin_status map_npy(data_source *source, array *values, levin_error *error)
{
    levin_bytes rest = {0};
    const byte_reader reader = {&rest, read_memory};
    npy_layout layout = {0};
    LEVIN_TRY(source_map(source, values->path, &rest, error));
    LEVIN_TRY(npy_read_header(&reader, values, &layout, error));
    LEVIN_TRY(array_check_size(values, rest.size, error));
    values->data = rest.data;
    return layout.column_major ? array_load(values, source, &reader, 1, error) : LEVIN_OK;
}

typedef struct zip_member {
    const array *values;
    zip_file_t *file;
} zip_member;

static levin_status fail_unreadable(const array *values, const char *reason, levin_error *error)
{
    if (errno == ENOMEM)
        return out_of_memory(error);
    return levin_fail(error, LEVIN_INVALID, "%s is damaged: %s cannot be read (%s).", values->path,
                      values->name, reason);
}

static levin_status read_member(void *context, void *data, size_t size, size_t *got,
                                levin_error *error)
{
    const zip_member *self = context;
    for (*got = 0; *got < size;) {
        const zip_int64_t count = zip_fread(self->file, (char *)data + *got, size - *got);
        if (count < 0)
            return fail_unreadable(self->values, zip_file_strerror(self->file), error);
        if (count == 0)
            break;
        *got += (size_t)count;
    }
    return LEVIN_OK;
}

static levin_status load_member(const archive *self, data_source *source, size_t index,
                                array *values, levin_error *error)
{
    zip_stat_t info;
    errno = 0;
    if (zip_stat_index(self->zip, index, 0, &info) != 0)
        return fail_unreadable(values, zip_strerror(self->zip), error);
    if (info.comp_method != ZIP_CM_STORE && info.comp_method != ZIP_CM_DEFLATE)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: %s is neither stored nor deflated. Write the file with numpy.savez "
                          "or numpy.savez_compressed.",
                          self->path, values->name);
    if (info.comp_size > self->file_size ||
        info.size / (info.comp_method == ZIP_CM_STORE ? 1 : DEFLATE_MAX_RATIO) > info.comp_size)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is damaged: it is too small to hold the %" PRIu64 " bytes that it "
                          "promises for %s.",
                          self->path, (uint64_t)info.size, values->name);
    zip_member opened = {values, zip_fopen_index(self->zip, index, 0)};
    if (!opened.file)
        return fail_unreadable(values, zip_strerror(self->zip), error);
    const byte_reader reader = {&opened, read_member};
    npy_layout layout = {0};
    levin_status status = npy_read_header(&reader, values, &layout, error);
    if (status == LEVIN_OK)
        status = array_check_size(
            values, info.size > layout.header_size ? info.size - layout.header_size : 0, error);
    if (status == LEVIN_OK)
        status = array_load(values, source, &reader, layout.column_major, error);
    zip_fclose(opened.file);
    return status;
}

levin_status archive_read(const archive *self, data_source *source, size_t index, array *values,
                          levin_error *error)
{
    if (self->format == ARCHIVE_SAFETENSORS)
        return map_tensor(self, source, &self->tensors.entries[index], values, error);
    if (self->format == ARCHIVE_NPY)
        return map_npy(source, values, error);
    return load_member(self, source, index, values, error);
}

#include "plugins/models/pt2/reader/archive.h"

#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

enum { DEFLATE_MAX_RATIO = 1032 };

static levin_status map_file(archive *self, levin_error *error)
{
    int descriptor = -1;
    LEVIN_TRY(file_open(self->path, &descriptor, &self->size, error));
    levin_status status = LEVIN_OK;
    if (self->size == 0) {
        status = archive_damaged(self, error, "it is empty");
    } else {
        void *mapping = mmap(NULL, self->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (mapping == MAP_FAILED)
            status = file_fail(error, LEVIN_FAILED, "map", self->path);
        else
            self->mapping = mapping;
    }
    close(descriptor);
    return status;
}

static levin_status open_zip(archive *self, levin_error *error)
{
    zip_error_t fault;
    zip_error_init(&fault);
    errno = 0; /* libzip reports some failed allocations as damage, but errno tells. */
    zip_source_t *source = zip_source_buffer_create(self->mapping, self->size, 0, &fault);
    self->zip = source ? zip_open_from_source(source, ZIP_RDONLY, &fault) : NULL;
    levin_status status = LEVIN_OK;
    if (!self->zip) {
        zip_source_free(source);
        status = errno == ENOMEM
                     ? out_of_memory(error)
                     : levin_fail(error, LEVIN_INVALID,
                                  "%s is truncated, or is not a file that torch.export.save wrote "
                                  "(%s).",
                                  self->path, zip_error_strerror(&fault));
    }
    zip_error_fini(&fault);
    return status;
}

static zip_int64_t locate(const archive *self, const char *folder, const char *name)
{
    char full[1024];
    const int length = snprintf(full, sizeof full, "%s%s%s", self->root, folder, name);
    return length < (int)sizeof full ? zip_name_locate(self->zip, full, ZIP_FL_ENC_RAW) : -1;
}

/* Checks that a small entry starts with the expected text. */
static levin_status expect_text(const archive *self, const char *name, const char *expected,
                                levin_error *error)
{
    char text[32] = "";
    archive_entry entry = {0};
    LEVIN_TRY(archive_find(self, "", name, &entry, error));
    if (entry.size < sizeof text)
        LEVIN_TRY(archive_read(self, entry, text, error));
    if (strcmp(text, expected) != 0)
        return levin_fail(error, LEVIN_INVALID, "%s has the %s \"%s\", and Levin reads \"%s\".",
                          self->path, name, text, expected);
    return LEVIN_OK;
}

levin_status archive_open(archive *self, const char *path, levin_error *error)
{
    self->path = path;
    LEVIN_TRY(map_file(self, error));
    LEVIN_TRY(open_zip(self, error));
    const char *first = zip_get_name(self->zip, 0, ZIP_FL_ENC_RAW);
    const char *slash = first ? strchr(first, '/') : NULL;
    if (slash)
        (void)snprintf(self->root, sizeof self->root, "%.*s", (int)(slash + 1 - first), first);

    if (locate(self, "", "data.pkl") >= 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is a pickle, from torch.save or torch.jit.save, and Levin runs no "
                          "pickle. Write it with torch.export.save.",
                          path);
    if (locate(self, "data/weights/", "model_weights_config.json") < 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s holds no exported program with raw weights. Write it with "
                          "torch.export.save, from PyTorch 2.9 or later.",
                          path);
    LEVIN_TRY(expect_text(self, "archive_format", "pt2", error));
    LEVIN_TRY(expect_text(self, "archive_version", "0", error));
    return expect_text(self, "byteorder", "little", error);
}

void archive_close(archive *self)
{
    if (self->zip)
        zip_discard(self->zip);
    if (self->mapping)
        munmap(self->mapping, self->size);
    *self = (archive){0};
}

levin_status archive_find(const archive *self, const char *folder, const char *name,
                          archive_entry *entry, levin_error *error)
{
    const zip_int64_t index = locate(self, folder, name);
    zip_stat_t about;
    if (index < 0 || zip_stat_index(self->zip, (zip_uint64_t)index, 0, &about) != 0)
        return archive_damaged(self, error, "it lacks %s%.200s", folder, name);
    const uint64_t ratio = about.comp_method == ZIP_CM_STORE ? 1 : DEFLATE_MAX_RATIO;
    if (about.comp_size > self->size || about.size / ratio > about.comp_size)
        return archive_damaged(self, error,
                               "it is too small to hold the %" PRIu64 " bytes of %.200s",
                               (uint64_t)about.size, name);
    *entry = (archive_entry){(uint64_t)index, about.size};
    return LEVIN_OK;
}

static levin_status unreadable(const archive *self, archive_entry entry, zip_error_t *fault,
                               levin_error *error)
{
    if (errno == ENOMEM)
        return out_of_memory(error);
    const char *reason = zip_error_code_zip(fault) ? zip_error_strerror(fault) : "a wrong size";
    return archive_damaged(self, error, "%.200s cannot be read (%s)",
                           zip_get_name(self->zip, entry.index, ZIP_FL_ENC_RAW), reason);
}

levin_status archive_read(const archive *self, archive_entry entry, void *data, levin_error *error)
{
    errno = 0;
    zip_file_t *file = zip_fopen_index(self->zip, entry.index, 0);
    if (!file)
        return unreadable(self, entry, zip_get_error(self->zip), error);
    /* libzip compares the checksum when a read finds the end. */
    char beyond = 0;
    const int whole = zip_fread(file, data, entry.size) == (zip_int64_t)entry.size &&
                      zip_fread(file, &beyond, 1) == 0;
    const levin_status status =
        whole ? LEVIN_OK : unreadable(self, entry, zip_file_get_error(file), error);
    zip_fclose(file);
    /* The pages stay in the kernel's cache, but no longer count as this rank's memory. */
    madvise(self->mapping, self->size, MADV_DONTNEED);
    return status;
}

levin_status archive_json(const archive *self, const char *name, json_t **json, levin_error *error)
{
    archive_entry entry = {0};
    LEVIN_TRY(archive_find(self, "", name, &entry, error));
    if (entry.size > ARCHIVE_MAX_JSON)
        return levin_fail(error, LEVIN_INVALID, "%s: %s has %" PRIu64 " MiB, and the limit is %d.",
                          self->path, name, entry.size >> 20, ARCHIVE_MAX_JSON >> 20);
    char *text = malloc(entry.size + 1);
    levin_status status = text ? archive_read(self, entry, text, error) : out_of_memory(error);
    if (status == LEVIN_OK) {
        json_error_t fault;
        *json = json_loadb(text, entry.size, 0, &fault);
        if (!*json)
            status = archive_damaged(self, error, "%s is not JSON (%s, at byte %d)", name,
                                     fault.text, fault.position);
    }
    free(text);
    return status;
}

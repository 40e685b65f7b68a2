#include "core/trainer/kept.h"
#include "sdk/support/files.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const char KEPT[] = "the model that this trainer holds";

int kept_make_file(void)
{
    const char *folder = getenv("TMPDIR");
    const int descriptor =
        open(folder && folder[0] ? folder : "/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return descriptor >= 0 ? descriptor : memfd_create("levin-weights", MFD_CLOEXEC);
}

levin_status kept_adopt(kept_weights *self, int descriptor, levin_error *error)
{
    if (descriptor < 0 || lseek(descriptor, 0, SEEK_END) <= 0)
        return LEVIN_OK;
    kept_drop(self);
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    const levin_status status = safetensors_open(&self->file, path, error);
    if (status != LEVIN_OK) {
        kept_drop(self);
        return status;
    }
    /* Messages name a file by its path, and this one's would tell the user nothing. */
    char *name = strdup(KEPT);
    if (name) {
        free(self->file.path);
        self->file.path = name;
    }
    return LEVIN_OK;
}

levin_status kept_view(kept_weights *self, const char *name, levin_tensor *weights,
                       levin_error *error)
{
    if (!self->file.path)
        return levin_fail(error, LEVIN_INVALID, "the trainer holds no weights. Call fit first.");
    const safetensors_entry *entry = safetensors_find(&self->file, name);
    if (!entry)
        return levin_fail(error, LEVIN_INVALID, "the model has no parameter %s.", name);
    if (!self->mapping) {
        void *mapping =
            mmap(NULL, self->file.file_size, PROT_READ, MAP_SHARED, self->file.descriptor, 0);
        if (mapping == MAP_FAILED)
            return file_fail(error, LEVIN_FAILED, "map", KEPT);
        self->mapping = mapping;
    }
    *weights = levin_tensor_of((char *)self->mapping + entry->offset, LEVIN_F32, entry->rank,
                               entry->shape);
    return LEVIN_OK;
}

void kept_drop(kept_weights *self)
{
    if (self->mapping)
        munmap(self->mapping, self->file.file_size);
    safetensors_close(&self->file);
    *self = (kept_weights){0};
}

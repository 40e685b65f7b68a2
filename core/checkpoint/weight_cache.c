#include "core/checkpoint/weight_cache.h"
#include "sdk/support/files.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const char DISPLAY_NAME[] = "the model that this trainer holds";

int weight_cache_make_file(void)
{
    const char *folder = getenv("TMPDIR");
    const int descriptor =
        open(folder && folder[0] ? folder : "/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return descriptor >= 0 ? descriptor : memfd_create("levin-weights", MFD_CLOEXEC);
}

levin_status weight_cache_adopt(weight_cache *self, int descriptor, levin_error *error)
{
    if (descriptor < 0 || lseek(descriptor, 0, SEEK_END) <= 0)
        return LEVIN_OK;
    weight_cache_drop(self);
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    const levin_status status = safetensors_open(&self->file, path, error);
    if (status != LEVIN_OK) {
        weight_cache_drop(self);
        return status;
    }
    /* Messages name a file by its path, so this nameless file gets a description instead. */
    char *name = strdup(DISPLAY_NAME);
    if (name) {
        free(self->file.path);
        self->file.path = name;
    }
    return LEVIN_OK;
}

levin_status weight_cache_view(weight_cache *self, const char *name, levin_tensor *weights,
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
            return file_fail(error, LEVIN_FAILED, "map", DISPLAY_NAME);
        self->mapping = mapping;
    }
    int32_t type = LEVIN_BF16;
    while (type > LEVIN_F32 && !element_types_equal(entry->type, element_of(type)))
        type--;
    *weights =
        levin_tensor_of((char *)self->mapping + entry->offset, type, entry->rank, entry->shape);
    return LEVIN_OK;
}

void weight_cache_drop(weight_cache *self)
{
    if (self->mapping)
        munmap(self->mapping, self->file.file_size);
    safetensors_close(&self->file);
    *self = (weight_cache){0};
}

#include "plugins/data/images/listing.h"

#include "plugins/data/images/screen.h"
#include "sdk/support/integers.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

enum { SAMPLED_FILES = 64, SAMPLED_BYTES = 4096 };

typedef struct summary {
    uint64_t files, folders, names; /* In bytes. */
    uint64_t fingerprint;
} summary;

typedef struct lister {
    const levin_host *host;
    const char *root;
    const levin_data_request *request;
    bool has_walked;
    file_list list;
    const summary *shared;
} lister;

/* A file that cannot be read is reported once it is used. */
static uint64_t hash_start(const char *root, const char *name, uint64_t hash)
{
    char path[PATH_MAX], start[SAMPLED_BYTES];
    levin_error ignored;
    int descriptor = -1;
    uint64_t size = 0;
    if (walk_path(path, root, name, &ignored) != LEVIN_OK ||
        file_open(path, &descriptor, &size, &ignored) != LEVIN_OK)
        return hash;
    const size_t length = size < sizeof start ? size : sizeof start;
    if (file_read(descriptor, path, 0, start, length, &ignored) == LEVIN_OK)
        hash = XXH3_64bits_withSeed(start, length, hash ^ size);
    close(descriptor);
    return hash;
}

static uint64_t fingerprint_of(const char *root, const file_list *list)
{
    const image_file *files = (const void *)list->files.data;
    const int64_t count = (int64_t)(list->files.size / sizeof *files);
    const int64_t sampled = min_i64(count, SAMPLED_FILES);
    uint64_t hash = 0;
    for (int64_t i = 0; i < count; i++) {
        const char *name = list->names.data + files[i].name;
        hash = XXH3_64bits_withSeed(name, strlen(name), hash);
    }
    for (int64_t i = 0; i < sampled; i++)
        hash = hash_start(root, list->names.data + files[i * count / sampled].name, hash);
    return hash;
}

static levin_status fill_summary(void *context, void *memory, uint64_t size, levin_error *error)
{
    (void)size;
    lister *self = context;
    const file_list *list = &self->list;
    self->has_walked = true;
    LEVIN_TRY(walk(self->host, self->root, self->request, &self->list, error));
    if (self->host->option(self->host, "skip-broken")->integer)
        LEVIN_TRY(screen_images(self->host, self->root, &self->list, error));
    *(summary *)memory = (summary){list->files.size, list->folders.size, list->names.size,
                                   fingerprint_of(self->root, list)};
    return LEVIN_OK;
}

static levin_status fill_list(void *context, void *memory, uint64_t size, levin_error *error)
{
    lister *self = context;
    summary own = *self->shared;
    /* This rank could map the summary, but not the list. */
    if (!self->has_walked)
        LEVIN_TRY(fill_summary(self, &own, size, error));
    if (memcmp(&own, self->shared, sizeof own) != 0)
        return levin_fail(error, LEVIN_INVALID, "%s changed while it was being read.", self->root);
    const buffer *parts[] = {&self->list.files, &self->list.folders, &self->list.names};
    for (size_t i = 0; i < LEVIN_COUNT(parts); i++)
        if (parts[i]->size > 0)
            memory = mempcpy(memory, parts[i]->data, parts[i]->size);
    return LEVIN_OK;
}

static levin_status share(lister *self, data_source *source, listing *result, levin_error *error)
{
    const levin_host *host = self->host;
    char what[96];
    (void)snprintf(
        what, sizeof what, "images %d %d %" PRId64, self->request->part, self->request->any_part,
        host->option(host, "skip-broken")->integer * host->option(host, "max-pixels")->integer);
    const void *memory = NULL;
    LEVIN_TRY(source_share(source, self->root, what, sizeof(summary), fill_summary, self, &memory,
                           error));
    const summary *sizes = self->shared = memory;
    if (sizes->files == 0)
        return LEVIN_OK;
    (void)snprintf(what, sizeof what, "the list of images %016" PRIx64, sizes->fingerprint);
    LEVIN_TRY(source_share(source, self->root, what, sizes->files + sizes->folders + sizes->names,
                           fill_list, self, &memory, error));
    const char *folders = (const char *)memory + sizes->files;
    *result = (listing){memory,
                        (const void *)folders,
                        folders + sizes->folders,
                        (int64_t)(sizes->files / sizeof(image_file)),
                        (int64_t)(sizes->folders / sizeof(uint64_t)),
                        sizes->fingerprint};
    return LEVIN_OK;
}

levin_status listing_open(listing *self, data_source *source, const char *root,
                          const levin_data_request *request, levin_error *error)
{
    lister state = {source->host, root, request};
    const levin_status status = share(&state, source, self, error);
    file_list_free(&state.list);
    return status;
}

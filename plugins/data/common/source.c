#include "plugins/data/common/source.h"

#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

typedef struct allocation {
    struct allocation *next;
    void *mapping;
    size_t mapping_size;
    max_align_t memory[];
} allocation;

levin_status source_create(const levin_host *host, void **self, levin_error *error)
{
    data_source *created = calloc(1, sizeof *created);
    if (!created)
        return out_of_memory(error);
    created->host = host;
    *self = created;
    return LEVIN_OK;
}

void source_destroy(void *self)
{
    data_source *source = self;
    while (source->allocations) {
        allocation *first = source->allocations;
        source->allocations = first->next;
        if (first->mapping)
            munmap(first->mapping, first->mapping_size);
        free(first);
    }
    free(source);
}

void *source_allocate(data_source *self, size_t size)
{
    allocation *added = calloc(1, sizeof *added + size);
    if (!added)
        return NULL;
    added->next = self->allocations;
    self->allocations = added;
    return added->memory;
}

levin_status source_map_open(data_source *self, int descriptor, const char *path, uint64_t size,
                             levin_bytes *bytes, levin_error *error)
{
    if (!source_allocate(self, 0))
        return out_of_memory(error);
    void *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (mapping == MAP_FAILED)
        return size == 0 ? levin_fail(error, LEVIN_INVALID, "%s is empty.", path)
                         : file_fail(error, LEVIN_INVALID, "map", path);
    self->allocations->mapping = mapping;
    self->allocations->mapping_size = size;
    *bytes = (levin_bytes){mapping, size};
    return LEVIN_OK;
}

levin_status source_map(data_source *self, const char *path, levin_bytes *bytes, levin_error *error)
{
    int descriptor = -1;
    uint64_t size = 0;
    LEVIN_TRY(file_open(path, &descriptor, &size, error));
    const levin_status status = source_map_open(self, descriptor, path, size, bytes, error);
    close(descriptor);
    return status;
}

levin_status source_share(data_source *self, const char *path, const char *what, uint64_t size,
                          levin_fill fill, void *context, const void **memory, levin_error *error)
{
    const uint64_t limit = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 2;
    if (size > limit)
        return levin_fail(
            error, LEVIN_INVALID,
            "%s needs %" PRIu64 " MiB for %s; the limit is %" PRIu64 " MiB, half of "
            "this machine's memory. Save it as .safetensors, which is mapped instead.",
            path, size >> 20, what, limit >> 20);
    char key[128];
    (void)snprintf(key, sizeof key, "%.80s:%016" PRIx64, what,
                   (uint64_t)XXH3_64bits_withSeed(path, strlen(path), size));
    return self->host->share(self->host, key, size, fill, context, memory, error);
}

levin_status source_path(const data_source *self, const levin_data_request *request,
                         const char **path, levin_error *error)
{
    *path = request->path ? request->path : self->host->option(self->host, "path")->text;
    if (!*path)
        return levin_fail(error, LEVIN_INVALID,
                          "this kind of data comes from files. Give --data=PATH, or add "
                          "--data.path=PATH.");
    return LEVIN_OK;
}

int path_has_suffix(const char *path, const char *suffix)
{
    const size_t length = strlen(path), tail = strlen(suffix);
    return length >= tail && strcasecmp(path + length - tail, suffix) == 0;
}

int path_peek(const char *path, void *start, size_t size)
{
    levin_error ignored;
    int descriptor = -1;
    uint64_t file_size = 0;
    if (file_open(path, &descriptor, &file_size, &ignored) != LEVIN_OK)
        return 0;
    const levin_status status = file_read(descriptor, path, 0, start, size, &ignored);
    close(descriptor);
    return status == LEVIN_OK;
}

int request_split(const levin_data_request *request, const int exists[LEVIN_PART_PREDICT])
{
    if (request->part < LEVIN_PART_PREDICT && exists[request->part])
        return request->part;
    static const int fallbacks[] = {LEVIN_PART_TEST, LEVIN_PART_TRAIN, LEVIN_PART_VALIDATION};
    for (size_t i = 0; request->any_part && i < LEVIN_COUNT(fallbacks); i++)
        if (exists[fallbacks[i]])
            return fallbacks[i];
    return -1;
}

static uint64_t fingerprint_add(uint64_t fingerprint, const void *data, uint64_t size)
{
    enum { WHOLE = 4 << 20, CHUNKS = 64, CHUNK = 4096 };
    if (size <= WHOLE)
        return XXH3_64bits_withSeed(data, size, fingerprint);
    const uint64_t stride = (size - CHUNK) / (CHUNKS - 1);
    fingerprint ^= size;
    for (uint64_t i = 0; i < CHUNKS; i++)
        fingerprint = XXH3_64bits_withSeed((const char *)data + i * stride, CHUNK, fingerprint);
    return fingerprint;
}

void dataset_hash(levin_dataset *dataset, const void *data, uint64_t size, int whole)
{
    dataset->fingerprint = fingerprint_add(dataset->fingerprint, data, size);
    if (whole)
        dataset->checksum = XXH3_64bits_withSeed(data, size, dataset->checksum) | 1;
}

void dataset_note_sampling(const levin_host *host, const levin_data_request *request,
                           const levin_dataset *dataset, const char *path)
{
    if (!dataset->checksum && request->part == LEVIN_PART_TRAIN)
        levin_say(host, LEVIN_NOTE,
                  "%s is too large to read before training. The ranks, and a later resume, compare "
                  "only its size and 64 evenly spaced blocks of 4 KiB, so they can miss an edit.",
                  path);
}

void name_list_add(name_list *self, const char *quote, const char *name)
{
    enum { ROOM = 280 };
    char *end = self->text + self->length;
    const size_t left = sizeof self->text - self->length;
    self->count++;
    if (self->length >= ROOM)
        (void)snprintf(end, left, " and %zu more", self->count - self->shown);
    else
        self->length += (size_t)snprintf(end, left, "%s%.1s%.70s%.1s", self->shown++ ? ", " : "",
                                         quote, name, quote);
}

static int32_t squeeze(const levin_tensor *tensor, int64_t *shape)
{
    int32_t rank = 0;
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] != 1)
            shape[rank++] = tensor->shape[axis];
    return rank;
}

levin_status shape_check(const char *what, const levin_tensor *found, const levin_tensor *expected,
                         levin_error *error)
{
    int64_t a[LEVIN_MAX_RANK] = {0}, b[LEVIN_MAX_RANK] = {0};
    const int32_t found_rank = squeeze(found, a), expected_rank = squeeze(expected, b);
    if (found->type != expected->type)
        return levin_fail(error, LEVIN_INVALID, "%s are %s, but the model was built for %s.", what,
                          found->type == LEVIN_I32 ? "tokens or classes" : "real numbers",
                          found->type == LEVIN_I32 ? "real numbers" : "tokens or classes");
    if (levin_tensor_count(found) == levin_tensor_count(expected) &&
        (found_rank <= 1 || expected_rank <= 1 || memcmp(a, b, sizeof a) == 0))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID, "%s have the shape %s, but the model was built for %s.",
                      what, shape_list(found->rank, found->shape).text,
                      shape_list(expected->rank, expected->shape).text);
}

/* Micro-batch k goes through slot k modulo the number of slots, so the order in which workers
 * finish never changes the order of the batches. */
#include "core/data/loader.h"
#include "sdk/support/buffer.h"
#include "sdk/support/threads.h"

#include <levin/random.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

/* A slot stays in use until the device has copied it, which on a GPU takes a few batches. */
enum { SLOTS_PER_WORKER = 2, SLOTS_IN_FLIGHT = 4, ALIGNMENT = 256 };

typedef struct slot {
    micro_batch samples;
    int64_t length;
    int64_t *indices;
    char *memory;
    void **tensors; /* Within `memory`, by the data set's SLOT_*. */
    uint64_t mark;
    int ready;
    levin_status status;
    levin_error error;
} slot;

struct loader {
    loader_config config;
    device *device;
    const field_binding *binding;
    uint64_t *offsets;    /* Of each bound tensor within a slot's memory, and then its size. */
    const void **tensors; /* The latest device_batch's `tensors`. */
    char *on_device;      /* NULL if the accelerator reads the slots themselves. */
    slot *slots;
    int64_t slot_count, held;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    int64_t claimed, delivered, released;
    int64_t step_length; /* Of the step that is being claimed. */
    int stopping;
    pthread_t *workers;
    int32_t worker_count;
};

static int64_t sample_index(const loader_config *config, int64_t position)
{
    const subset *samples = config->subset;
    if (config->shuffled) {
        const uint64_t key = levin_random(config->seed, SEED_ORDER);
        position =
            sampler_permute(levin_random(key, (uint64_t)config->epoch), samples->count, position);
    }
    return subset_index(samples, position);
}

static int64_t padded_length(const loader *self, int64_t first, int64_t count)
{
    const field_binding *binding = self->binding;
    if (binding->shortest == binding->longest)
        return binding->longest;
    const subset *samples = self->config.subset;
    const levin_data *table = samples->data->table;
    int64_t longest = 0;
    for (int64_t position = first; position < first + count; position++)
        longest = max_i64(longest, table->length(samples->data->self, samples->set.handle,
                                                 sample_index(&self->config, position)));
    return min_i64(sampler_bucket(min_i64(longest, binding->longest)), binding->longest);
}

/* Gives a slot the next micro-batch, or returns 0 at the end. */
static int claim(loader *self, slot *into)
{
    micro_batch *samples = &into->samples;
    if (!batch_sampler_next(&self->config.sampler, samples))
        return 0;
    if (samples->index == 0)
        self->step_length =
            padded_length(self, samples->position - samples->first, samples->step_samples);
    into->length = self->step_length;
    return 1;
}

static void fill(const loader *self, slot *into)
{
    const loader_config *config = &self->config;
    into->status = LEVIN_OK;
    if (into->samples.count == 0)
        return;
    for (int64_t i = 0; i < into->samples.count; i++)
        into->indices[i] = sample_index(config, into->samples.position + i);
    const levin_batch batch = {
        .struct_size = sizeof batch,
        .count = into->samples.count,
        .indices = into->indices,
        .random_key = levin_random(levin_random(config->seed, SEED_DATA), (uint64_t)config->epoch),
        .epoch = config->epoch,
        .inputs = into->tensors[SLOT_INPUT],
        .targets = into->tensors[SLOT_TARGET],
        .fields = into->tensors + SLOT_FIELDS,
        .length = into->length,
        .part = config->part,
    };
    const instance *data = config->subset->data;
    const levin_data *table = data->table;
    into->status = table->fill(data->self, config->subset->set.handle, &batch, &into->error);
}

static void *work(void *context)
{
    loader *self = context;
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        if (self->claimed - self->released == self->slot_count) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        slot *into = &self->slots[self->claimed % self->slot_count];
        if (!claim(self, into))
            break;
        self->claimed++;
        pthread_mutex_unlock(&self->lock);
        fill(self, into);
        pthread_mutex_lock(&self->lock);
        into->ready = 1;
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static levin_status lay_out_slot(loader *self, levin_error *error)
{
    const field_binding *binding = self->binding;
    self->offsets = calloc(binding->count + 1, sizeof *self->offsets);
    self->tensors = calloc(binding->slot_count, sizeof *self->tensors);
    if (!self->offsets || !self->tensors)
        return out_of_memory(error);
    for (uint32_t i = 0; i < binding->count; i++) {
        const int64_t bytes = self->config.sampler.batching.micro *
                              bound_tensor_bytes(&binding->tensors[i], binding->longest);
        const uint64_t aligned = (uint64_t)divide_up(bytes, ALIGNMENT) * ALIGNMENT;
        if (__builtin_add_overflow(self->offsets[i], aligned, &self->offsets[i + 1]))
            return out_of_memory(error);
    }
    return LEVIN_OK;
}

static levin_status allocate_slot(loader *self, slot *made, uint64_t size, levin_error *error)
{
    made->indices = malloc((size_t)self->config.sampler.batching.micro * sizeof *made->indices);
    made->tensors =
        calloc(SLOT_FIELDS + self->config.subset->set.field_count, sizeof *made->tensors);
    if (!made->indices || !made->tensors)
        return out_of_memory(error);
    LEVIN_TRY(device_allocate(self->device, LEVIN_MEMORY_STAGING, size, &made->memory, error));
    for (uint32_t i = 0; i < self->binding->count; i++)
        made->tensors[self->binding->tensors[i].source] = made->memory + self->offsets[i];
    return LEVIN_OK;
}

static levin_status allocate_slots(loader *self, levin_error *error)
{
    /* A model may read no data at all. */
    const uint64_t size = self->binding->count ? self->offsets[self->binding->count] : ALIGNMENT;
    const int remote = device_is_remote(self->device);
    if (remote)
        LEVIN_TRY(
            device_allocate(self->device, LEVIN_MEMORY_DEVICE, size, &self->on_device, error));
    self->held = remote ? SLOTS_IN_FLIGHT : 1;
    const int64_t count = self->held + (int64_t)self->config.workers * SLOTS_PER_WORKER;
    self->slots = calloc((size_t)count, sizeof *self->slots);
    if (!self->slots)
        return out_of_memory(error);
    self->slot_count = count;
    for (int64_t i = 0; i < count; i++)
        LEVIN_TRY(allocate_slot(self, &self->slots[i], size, error));
    return LEVIN_OK;
}

static levin_status start_workers(loader *self, levin_error *error)
{
    self->workers = calloc((size_t)self->config.workers + 1, sizeof *self->workers);
    if (!self->workers)
        return out_of_memory(error);
    for (; self->worker_count < self->config.workers; self->worker_count++)
        LEVIN_TRY(thread_start_masked(&self->workers[self->worker_count], work, self, error));
    return LEVIN_OK;
}

levin_status loader_start(const loader_config *config, device *target, loader **started,
                          levin_error *error)
{
    loader *self = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->config = *config;
    self->device = target;
    self->binding = &config->subset->binding;
    pthread_mutex_init(&self->lock, NULL);
    condition_init(&self->changed);
    levin_status status = lay_out_slot(self, error);
    if (status == LEVIN_OK)
        status = allocate_slots(self, error);
    if (status == LEVIN_OK)
        status = start_workers(self, error);
    if (status != LEVIN_OK) {
        loader_stop(self);
        return status;
    }
    *started = self;
    return LEVIN_OK;
}

static levin_status release_oldest(loader *self, levin_error *error)
{
    slot *oldest = &self->slots[self->released % self->slot_count];
    LEVIN_TRY(device_wait(self->device, oldest->mark, error));
    pthread_mutex_lock(&self->lock);
    oldest->ready = 0;
    self->released++;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return LEVIN_OK;
}

static levin_status await_worker(loader *self, const slot *wanted, levin_error *error)
{
    const levin_host *host = &self->config.subset->data->host;
    levin_status status = LEVIN_OK;
    pthread_mutex_lock(&self->lock);
    while (!wanted->ready && (status = host->check(host, error)) == LEVIN_OK)
        condition_wait(&self->changed, &self->lock, 0.05);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static levin_status upload(loader *self, slot *from, levin_error *error)
{
    for (uint32_t i = 0; i < self->binding->count; i++) {
        const int64_t bytes =
            from->samples.count * bound_tensor_bytes(&self->binding->tensors[i], from->length);
        LEVIN_TRY(device_queue_copy(self->device, LEVIN_COPY_TO_DEVICE,
                                    self->on_device + self->offsets[i],
                                    from->memory + self->offsets[i], (uint64_t)bytes, error));
    }
    return device_mark(self->device, &from->mark, error);
}

levin_status loader_next(loader *self, device_batch *next, levin_error *error)
{
    if (self->delivered - self->released == self->held)
        LEVIN_TRY(release_oldest(self, error));
    slot *now = &self->slots[self->delivered++ % self->slot_count];
    if (self->worker_count > 0) {
        LEVIN_TRY(await_worker(self, now, error));
    } else {
        claim(self, now);
        fill(self, now);
    }
    if (now->status != LEVIN_OK) {
        *error = now->error;
        return now->status;
    }
    if (self->on_device)
        LEVIN_TRY(upload(self, now, error));
    const char *memory = self->on_device ? self->on_device : now->memory;
    for (uint32_t i = 0; i < self->binding->count; i++)
        self->tensors[self->binding->tensors[i].slot] = memory + self->offsets[i];
    *next = (device_batch){now->samples, self->tensors, now->length};
    return LEVIN_OK;
}

void loader_stop(loader *self)
{
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stopping = 1;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    for (int32_t i = 0; i < self->worker_count; i++)
        pthread_join(self->workers[i], NULL);
    for (int64_t i = 0; i < self->slot_count; i++) {
        free(self->slots[i].indices);
        free(self->slots[i].tensors);
        device_release(self->device, LEVIN_MEMORY_STAGING, self->slots[i].memory);
    }
    device_release(self->device, LEVIN_MEMORY_DEVICE, self->on_device);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self->offsets);
    free(self->tensors);
    free(self->workers);
    free(self->slots);
    free(self);
}

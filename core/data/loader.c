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
enum { SLOTS_PER_WORKER = 2, SLOTS_IN_FLIGHT = 4 };

typedef struct slot {
    micro_batch samples;
    int64_t *indices;
    char *memory; /* Inputs, then targets. */
    uint64_t mark;
    int ready;
    levin_status status;
    levin_error error;
} slot;

struct loader {
    loader_config config;
    device *device;
    uint64_t input_bytes, target_bytes, target_offset;
    char *on_device; /* NULL if the accelerator reads the slots themselves. */
    slot *slots;
    int64_t slot_count, held;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    int64_t claimed, delivered, released;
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
    position += samples->first;
    if (!samples->permuted)
        return position;
    return sampler_permute(levin_random(config->seed, SEED_SPLIT), samples->set.count, position);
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
        .inputs = into->memory,
        .targets = self->target_bytes ? into->memory + self->target_offset : NULL,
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
        if (!batch_sampler_next(&self->config.sampler, &into->samples))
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

static uint64_t sample_bytes(const levin_tensor *sample)
{
    return sample->type ? (uint64_t)(levin_tensor_count(sample) * levin_type_size(sample->type))
                        : 0;
}

static levin_status allocate_slots(loader *self, levin_error *error)
{
    const levin_schema *schema = &self->config.subset->set.schema;
    const uint64_t most = (uint64_t)self->config.sampler.batching.micro;
    self->input_bytes = sample_bytes(&schema->input);
    self->target_bytes = self->config.with_targets ? sample_bytes(&schema->target) : 0;
    self->target_offset = (most * self->input_bytes + 255) / 256 * 256;
    const uint64_t size = self->target_offset + most * self->target_bytes;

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
    for (int64_t i = 0; i < count; i++) {
        self->slots[i].indices = malloc(most * sizeof(int64_t));
        if (!self->slots[i].indices)
            return out_of_memory(error);
        LEVIN_TRY(device_allocate(self->device, LEVIN_MEMORY_STAGING, size, &self->slots[i].memory,
                                  error));
    }
    return LEVIN_OK;
}

static levin_status start_workers(loader *self, levin_error *error)
{
    self->workers = calloc((size_t)self->config.workers + 1, sizeof *self->workers);
    if (!self->workers)
        return out_of_memory(error);
    for (; self->worker_count < self->config.workers; self->worker_count++)
        if (pthread_create(&self->workers[self->worker_count], NULL, work, self) != 0)
            return levin_fail(error, LEVIN_FAILED,
                              "cannot start %d loader threads. Lower --num-workers.",
                              self->config.workers);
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
    pthread_mutex_init(&self->lock, NULL);
    condition_init(&self->changed);
    levin_status status = allocate_slots(self, error);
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
    const uint64_t count = (uint64_t)from->samples.count;
    const uint64_t offset = self->target_offset;
    LEVIN_TRY(device_queue_copy(self->device, LEVIN_COPY_TO_DEVICE, self->on_device, from->memory,
                                count * self->input_bytes, error));
    LEVIN_TRY(device_queue_copy(self->device, LEVIN_COPY_TO_DEVICE, self->on_device + offset,
                                from->memory + offset, count * self->target_bytes, error));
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
        batch_sampler_next(&self->config.sampler, &now->samples);
        fill(self, now);
    }
    if (now->status != LEVIN_OK) {
        *error = now->error;
        return now->status;
    }
    if (self->on_device)
        LEVIN_TRY(upload(self, now, error));
    const char *memory = self->on_device ? self->on_device : now->memory;
    *next = (device_batch){now->samples, memory,
                           self->target_bytes ? memory + self->target_offset : NULL};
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
        device_release(self->device, LEVIN_MEMORY_STAGING, self->slots[i].memory);
    }
    device_release(self->device, LEVIN_MEMORY_DEVICE, self->on_device);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self->workers);
    free(self->slots);
    free(self);
}

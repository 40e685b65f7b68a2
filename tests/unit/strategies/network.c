#include "tests/unit/strategies/network.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static levin_status allocate(void *self, int32_t where, uint64_t size, void **memory,
                             levin_error *error)
{
    (void)where;
    (void)error;
    ((fake_rank *)self)->allocated += size;
    *memory = aligned_alloc(64, size);
    memset(*memory, 0, size);
    return LEVIN_OK;
}

static void release(void *self, int32_t where, void *memory)
{
    (void)self;
    (void)where;
    free(memory);
}

static levin_status copy(void *self, int32_t direction, void *to, const void *from, uint64_t size,
                         levin_error *error)
{
    (void)self;
    (void)direction;
    (void)error;
    memcpy(to, from, size);
    return LEVIN_OK;
}

static levin_status scale_add(void *self, void *kernel, const levin_op *op, levin_error *error)
{
    (void)self;
    (void)kernel;
    if (op->code != LEVIN_OP_SCALE_ADD)
        return levin_fail(error, LEVIN_UNSUPPORTED, "operation %d", op->code);
    const float *x = op->inputs[0].data;
    float *y = op->output.data;
    for (int64_t i = 0; i < op->output.shape[0]; i++)
        y[i] = (float)(op->reals[0] * x[i] + (op->reals[1] != 0 ? op->reals[1] * y[i] : 0));
    return LEVIN_OK;
}

static levin_status finish(const levin_device *device, levin_error *error)
{
    (void)device;
    (void)error;
    return LEVIN_OK;
}

static levin_status allocate_shared(const levin_group *group, uint64_t size, void **memory,
                                    levin_error *error)
{
    fake_rank *self = (fake_rank *)group;
    LEVIN_TRY(allocate(self, LEVIN_MEMORY_DEVICE, size, &self->group_memory, error));
    *memory = self->group_memory;
    return LEVIN_OK;
}

static levin_status start(const levin_group *group, const levin_exchange *exchange,
                          uint64_t *ticket, levin_error *error)
{
    fake_rank *self = (fake_rank *)group;
    if (self->started == MAX_EXCHANGES)
        return levin_fail(error, LEVIN_FAILED, "too many exchanges");
    const size_t size = (size_t)exchange->count * sizeof(float);
    float *sent = memcpy(malloc(size), exchange->data, size);
    for (int64_t i = 0; i < exchange->count; i++)
        ((float *)exchange->data)[i] = NAN;
    pthread_mutex_lock(&self->network->lock);
    self->exchanges[self->started] = *exchange;
    self->sent[self->started] = sent;
    *ticket = ++self->started;
    pthread_cond_broadcast(&self->network->posted);
    pthread_mutex_unlock(&self->network->lock);
    return LEVIN_OK;
}

static float outcome(const fake_rank *self, uint64_t index, int64_t element)
{
    const levin_exchange *exchange = &self->exchanges[index];
    const fake_rank *ranks = self->network->ranks;
    if (exchange->kind == LEVIN_BROADCAST)
        return ranks[exchange->root].sent[index][element];
    const int64_t owner = element * self->group.size / exchange->count;
    if (exchange->kind == LEVIN_ALL_GATHER)
        return ranks[owner].sent[index][element];
    if (exchange->kind == LEVIN_REDUCE_SCATTER && owner != self->group.rank)
        return NAN;
    float sum = 0;
    for (int32_t rank = 0; rank < self->group.size; rank++)
        sum += ranks[rank].sent[index][element];
    return sum;
}

static levin_status complete(fake_rank *self, uint64_t index, levin_error *error)
{
    const levin_exchange *exchange = &self->exchanges[index];
    for (const fake_rank *other = self->network->ranks;
         other < self->network->ranks + self->group.size; other++) {
        pthread_mutex_lock(&self->network->lock);
        while (other->started <= index)
            pthread_cond_wait(&self->network->posted, &self->network->lock);
        pthread_mutex_unlock(&self->network->lock);
        const levin_exchange *theirs = &other->exchanges[index];
        if (theirs->kind != exchange->kind || theirs->count != exchange->count ||
            theirs->root != exchange->root)
            return levin_fail(error, LEVIN_FAILED, "the ranks are out of step");
    }
    float *data = exchange->data;
    for (int64_t element = 0; element < exchange->count; element++) {
        if (!isnan(data[element]))
            return levin_fail(error, LEVIN_FAILED, "a borrowed buffer was written to");
        data[element] = outcome(self, index, element);
    }
    return LEVIN_OK;
}

static levin_status wait_for(const levin_group *group, uint64_t ticket, levin_error *error)
{
    fake_rank *self = (fake_rank *)group;
    for (; self->finished < ticket; self->finished++)
        LEVIN_TRY(complete(self, self->finished, error));
    return LEVIN_OK;
}

fake_network *fake_network_create(int32_t size, uint32_t flags)
{
    static const levin_accelerator accelerator = {.struct_size = sizeof accelerator,
                                                  .allocate = allocate,
                                                  .release = release,
                                                  .copy = copy,
                                                  .forward = scale_add};
    fake_network *self = calloc(1, sizeof *self);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->posted, NULL);
    self->size = size;
    for (int32_t rank = 0; rank < size; rank++) {
        fake_rank *each = &self->ranks[rank];
        each->group =
            (levin_group){sizeof(levin_group), flags, rank, size, allocate_shared, start, wait_for};
        each->device = (levin_device){sizeof(levin_device), &accelerator, each, finish};
        each->network = self;
    }
    return self;
}

void fake_network_destroy(fake_network *self)
{
    for (fake_rank *each = self->ranks; each < self->ranks + self->size; each++) {
        for (uint64_t index = 0; index < each->started; index++)
            free(each->sent[index]);
        free(each->group_memory);
    }
    free(self);
}

/* The nccl collective. Exchanges run on a stream of their own, tied to the accelerator's by events.
 *
 * An exchange whose peer is gone spins on the GPU for ever, and the trainer thread may by then be
 * blocked inside the driver, behind it. So a watchdog aborts the communicator. That is only safe
 * while no other NCCL call is under way, hence the lock and NCCL's non-blocking mode. */
#include "config.h"

#include "plugins/accelerators/cuda/nvidia/driver.h"
#include "plugins/accelerators/cuda/nvidia/functions.h"
#include "plugins/accelerators/cuda/nvidia/ticker.h"
#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"

#include <levin/collective.h>
#include <nccl.h>
#include <sched.h>
#include <stdlib.h>

#define WATCH_SECONDS 0.05
#define CLOSING_SECONDS 10.0

typedef struct nccl_link {
    const levin_host *host;
    const levin_peers *peers;
    driver cuda;
    struct {
        NCCL_FUNCTIONS(NVIDIA_SLOT)
    } nccl;
    CUcontext context;
    CUstream compute;
    CUevent computed;
    timeline exchanges;
    ticker watchdog;
    double last_progress; /* The watchdog's own. */

    pthread_mutex_t lock; /* For the communicator, and for recording a failure. */
    ncclComm_t communicator;
    _Atomic levin_status failure;
    levin_error reason; /* Written once, before `failure`. */
} nccl_link;

static levin_status poll_failure(void *opaque, levin_error *error)
{
    const nccl_link *self = opaque;
    const levin_status status = self->failure;
    if (status != LEVIN_OK)
        *error = self->reason;
    return status;
}

/* With the lock. The failure shows first, since aborting lets the streams finish with rubbish. */
static void give_up(nccl_link *self, levin_status status, const levin_error *reason)
{
    if (self->failure == LEVIN_OK) {
        self->reason = *reason;
        self->failure = status;
    }
    if (self->communicator)
        (void)self->nccl.ncclCommAbort(self->communicator);
    self->communicator = NULL;
}

static levin_status check_nccl(const nccl_link *self, ncclResult_t result, levin_error *error)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return LEVIN_OK;
    const char *detail = self->nccl.ncclGetLastError(self->communicator);
    return levin_fail(error, result == ncclRemoteError ? LEVIN_ABORTED : LEVIN_FAILED,
                      "NCCL failed: %s. %s%sNCCL_DEBUG=INFO makes it say more.",
                      self->nccl.ncclGetErrorString(result), detail, *detail ? ". " : "");
}

static ncclResult_t state_of(const nccl_link *self)
{
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = self->nccl.ncclCommGetAsyncError(self->communicator, &state);
    return asked == ncclSuccess ? state : asked;
}

static levin_status check_patience(const nccl_link *self, double since, double seconds,
                                   levin_error *error)
{
    LEVIN_TRY(self->host->check(self->host, error));
    if (clock_seconds() - since <= seconds)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_TIMEOUT,
                      "NCCL waited %g seconds for the other ranks. If they are only slow, raise "
                      "--timeout; NCCL_DEBUG=INFO shows how they are connected.",
                      seconds);
}

/* With the lock. Waits until NCCL has taken a call in; for an exchange, until it is queued. */
static levin_status settle(nccl_link *self, ncclResult_t result, double seconds, levin_error *error)
{
    const double start = clock_seconds();
    levin_status status = LEVIN_OK;
    if (result == ncclSuccess)
        result = state_of(self);
    while (status == LEVIN_OK && result == ncclInProgress) {
        if (clock_seconds() - start < 1e-3)
            sched_yield();
        else
            clock_sleep(200e-6);
        result = state_of(self);
        if (result == ncclInProgress)
            status = check_patience(self, start, seconds, error);
    }
    if (status == LEVIN_OK)
        status = check_nccl(self, result, error);
    if (status != LEVIN_OK)
        give_up(self, status, error);
    return status;
}

static levin_status check_progress(nccl_link *self, levin_error *error)
{
    timeline *line = &self->exchanges;
    const uint64_t before = line->reached, latest = line->marked;
    for (uint64_t next = before + 1; next <= latest && line->reached + 1 == next; next++)
        LEVIN_TRY(timeline_query(line, next, error));
    if (line->reached > before || line->reached == latest)
        self->last_progress = clock_seconds();
    if (line->reached == latest)
        return LEVIN_OK;
    return check_patience(self, self->last_progress, self->host->run->timeout, error);
}

static void watch(void *opaque)
{
    nccl_link *self = opaque;
    levin_error error;
    (void)self->cuda.cuCtxSetCurrent(self->context);
    levin_status status = check_progress(self, &error);
    pthread_mutex_lock(&self->lock);
    if (status == LEVIN_OK && self->communicator)
        status = check_nccl(self, state_of(self), &error);
    if (status != LEVIN_OK)
        give_up(self, status, &error);
    pthread_mutex_unlock(&self->lock);
}

static levin_status share_id(const nccl_link *self, ncclUniqueId *id, levin_error *error)
{
    const levin_peers *peers = self->peers;
    uint64_t size = sizeof *id;
    if (peers->rank != 0)
        return peers->get(peers, "nccl", id, &size, error);
    LEVIN_TRY(check_nccl(self, self->nccl.ncclGetUniqueId(id), error));
    return peers->size == 1 ? LEVIN_OK : peers->set(peers, "nccl", (levin_bytes){id, size}, error);
}

static levin_status suits(void *self, const levin_peers *peers, levin_error *error)
{
    (void)self;
    (void)peers;
    (void)error;
    return LEVIN_OK;
}

static levin_status open_link(void *opaque, const levin_peers *peers, levin_error *error)
{
    nccl_link *self = opaque;
    const driver *cuda = &self->cuda;
    const levin_device *device = peers->device;
    self->peers = peers;
    LEVIN_TRY(driver_load(&self->cuda, error));
    if (!device->accelerator->native_stream ||
        cuda->cuCtxGetCurrent(&self->context) != CUDA_SUCCESS || !self->context)
        return levin_fail(error, LEVIN_INVALID,
                          "the nccl collective needs an accelerator that uses CUDA. Drop "
                          "--collective, or use --accelerator=cuda.");
    LEVIN_TRY(nvidia_load(NCCL_FILE, NCCL_FUNCTIONS(NVIDIA_NAME), &self->nccl,
                          "NCCL is missing. Install it, or add its folder to LD_LIBRARY_PATH",
                          error));
    self->compute = device->accelerator->native_stream(device->self);
    LEVIN_TRY(timeline_open(&self->exchanges, cuda, 1, error));
    LEVIN_TRY(driver_check(cuda, cuda->cuEventCreate(&self->computed, CU_EVENT_DISABLE_TIMING),
                           "create an event", error));
    ncclUniqueId id;
    LEVIN_TRY(share_id(self, &id, error));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclResult_t result = self->nccl.ncclCommInitRankConfig(&self->communicator, peers->size,
                                                                  id, peers->rank, &config);
    LEVIN_TRY(settle(self, result, self->host->run->timeout, error));
    self->last_progress = clock_seconds();
    return ticker_start(&self->watchdog, watch, self, WATCH_SECONDS, error);
}

static ncclResult_t enqueue(const nccl_link *self, const levin_exchange *exchange)
{
    char *data = exchange->data;
    const size_t count = (size_t)exchange->count, ranks = (size_t)self->peers->size;
    const size_t bytes = count * (size_t)levin_type_size(exchange->type);
    char *mine = data + bytes / ranks * (size_t)self->peers->rank;
    const ncclDataType_t type = exchange->type == LEVIN_F64 ? ncclFloat64 : ncclFloat32;
    ncclComm_t all = self->communicator;
    CUstream stream = self->exchanges.stream;
    switch (exchange->kind) {
    case LEVIN_ALL_REDUCE:
        return self->nccl.ncclAllReduce(data, data, count, type, ncclSum, all, stream);
    case LEVIN_REDUCE_SCATTER:
        return self->nccl.ncclReduceScatter(data, mine, count / ranks, type, ncclSum, all, stream);
    case LEVIN_BROADCAST:
        return self->nccl.ncclBroadcast(data, data, bytes, ncclUint8, exchange->root, all, stream);
    default: /* Gathering for all takes no longer than for the root, and needs no new connections.
              */
        return self->nccl.ncclAllGather(mine, data, bytes / ranks, ncclUint8, all, stream);
    }
}

static levin_status exchange(void *opaque, const levin_exchange *wanted, levin_error *error)
{
    nccl_link *self = opaque;
    const driver *cuda = &self->cuda;
    CUresult result = cuda->cuEventRecord(self->computed, self->compute);
    if (result == CUDA_SUCCESS)
        result = cuda->cuStreamWaitEvent(self->exchanges.stream, self->computed, 0);
    LEVIN_TRY(driver_check(cuda, result, "order two streams", error));
    pthread_mutex_lock(&self->lock);
    levin_status status = poll_failure(self, error);
    if (status == LEVIN_OK && wanted->count > 0)
        status = settle(self, enqueue(self, wanted), self->host->run->timeout, error);
    pthread_mutex_unlock(&self->lock);
    LEVIN_TRY(status);
    return timeline_mark(&self->exchanges, error);
}

static levin_status join(void *opaque, uint64_t count, levin_error *error)
{
    nccl_link *self = opaque;
    LEVIN_TRY(poll_failure(self, error));
    return timeline_hold(&self->exchanges, count, self->compute, error);
}

static void abort_link(void *opaque)
{
    nccl_link *self = opaque;
    pthread_mutex_lock(&self->lock);
    give_up(self, LEVIN_ABORTED, &(levin_error){"the job has failed."});
    pthread_mutex_unlock(&self->lock);
}

static levin_status create(const levin_host *host, void **made, levin_error *error)
{
    nccl_link *self = *made = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->host = host;
    pthread_mutex_init(&self->lock, NULL);
    return LEVIN_OK;
}

/* Aborting instead could drop what this rank has yet to send over a network. */
static void close_gently(nccl_link *self)
{
    levin_error ignored;
    const double start = clock_seconds();
    while (self->cuda.cuStreamQuery(self->exchanges.stream) == CUDA_ERROR_NOT_READY) {
        if (check_patience(self, start, CLOSING_SECONDS, &ignored) != LEVIN_OK)
            return;
        clock_sleep(200e-6);
    }
    const ncclResult_t result = self->nccl.ncclCommFinalize(self->communicator);
    if (settle(self, result, CLOSING_SECONDS, &ignored) == LEVIN_OK) {
        (void)self->nccl.ncclCommDestroy(self->communicator);
        self->communicator = NULL;
    }
}

static void destroy(void *opaque)
{
    nccl_link *self = opaque;
    ticker_stop(&self->watchdog);
    if (self->communicator)
        close_gently(self);
    abort_link(self);
    if (self->computed)
        (void)self->cuda.cuEventDestroy(self->computed);
    timeline_close(&self->exchanges);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static const levin_collective collective = {
    .struct_size = sizeof collective,
    .flags = LEVIN_COLLECTIVE_ON_DEVICE,
    .suits = suits,
    .open = open_link,
    .exchange = exchange,
    .join = join,
    .poll = poll_failure,
    .abort = abort_link,
};

static const levin_plugin plugin = {
    .struct_size = sizeof plugin, .table = &collective, .create = create, .destroy = destroy};

LEVIN_PLUGIN(plugin, LEVIN_KIND_COLLECTIVE, "nccl", "", PACKAGE_VERSION, -1,
             "Between NVIDIA GPUs, on a stream of its own");

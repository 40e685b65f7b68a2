/* The nccl collective. Operations run on their own stream, ordered with the compute stream by
 * events.
 *
 * A collective whose peer is gone spins on the GPU for ever, and the trainer thread may by then
 * be blocked behind it in the driver. So a watchdog thread aborts the communicator. That is safe
 * only while no other NCCL call is under way, hence the lock and NCCL's non-blocking mode. Any CUDA
 * call could block on the driver's lock too, so the watchdog makes none, and a second thread polls
 * the stream for it. */
#include "config.h"
#include "plugins/common/plugin.h"

#include "barrier.h"
#include "placement.h"
#include "plugins/common/nvidia/functions.h"
#include "plugins/common/nvidia/periodic.h"
#include "sdk/support/clock.h"

#include <levin/collective.h>
#include <nccl.h>
#include <sched.h>
#include <stdlib.h>

#define WATCH_SECONDS 0.05
#define CLOSING_SECONDS 10.0

typedef struct nccl_group {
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
    thread_barrier threads;
    periodic_thread poller, watchdog;
    /* Used only by the watchdog: how far the stream was, and since when. */
    uint64_t progress;
    stopwatch since_progress;

    pthread_mutex_t lock; /* For the communicator, and for recording a failure. */
    ncclComm_t communicator;
    _Atomic levin_status failure;
    levin_error reason; /* Written once, before `failure`. */
} nccl_group;

static levin_status poll_failure(void *opaque, levin_error *error)
{
    const nccl_group *self = opaque;
    const levin_status status = self->failure;
    if (status != LEVIN_OK)
        *error = self->reason;
    return status;
}

/* Needs the lock. The failure is published first, since an abort lets the streams finish with
 * invalid data. */
static void fail_and_abort(nccl_group *self, levin_status status, const levin_error *reason)
{
    if (self->failure == LEVIN_OK) {
        self->reason = *reason;
        self->failure = status;
    }
    if (self->communicator)
        (void)self->nccl.ncclCommAbort(self->communicator);
    self->communicator = NULL;
}

static void lock_and_fail(nccl_group *self, levin_status status, const levin_error *reason)
{
    pthread_mutex_lock(&self->lock);
    fail_and_abort(self, status, reason);
    pthread_mutex_unlock(&self->lock);
}

static levin_status check_nccl(const nccl_group *self, ncclResult_t result, levin_error *error)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return LEVIN_OK;
    const char *detail = self->nccl.ncclGetLastError(self->communicator);
    return levin_fail(error, result == ncclRemoteError ? LEVIN_ABORTED : LEVIN_FAILED,
                      "NCCL failed: %s. %s%sNCCL_DEBUG=INFO makes it say more.",
                      self->nccl.ncclGetErrorString(result), detail, *detail ? ". " : "");
}

static ncclResult_t state_of(const nccl_group *self)
{
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = self->nccl.ncclCommGetAsyncError(self->communicator, &state);
    return asked == ncclSuccess ? state : asked;
}

static levin_status check_deadline(const nccl_group *self, stopwatch *waited, double seconds,
                                   levin_error *error)
{
    LEVIN_TRY(self->host->check(self->host, error));
    if (stopwatch_read(waited) <= seconds)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_TIMEOUT,
                      "NCCL waited %g seconds for the other ranks. If they are only slow, raise "
                      "--timeout; NCCL_DEBUG=INFO shows how they are connected.",
                      seconds);
}

static void back_off(stopwatch *waited)
{
    if (stopwatch_read(waited) < 1e-3)
        sched_yield();
    else
        clock_sleep(200e-6);
}

/* Needs the lock. Polls until a non-blocking NCCL call has completed; for a collective, until it
 * is enqueued. */
static levin_status wait_for_call(nccl_group *self, ncclResult_t result, double seconds,
                                  levin_error *error)
{
    stopwatch waited = {0};
    levin_status status = LEVIN_OK;
    if (result == ncclSuccess)
        result = state_of(self);
    while (status == LEVIN_OK && result == ncclInProgress) {
        back_off(&waited);
        result = state_of(self);
        if (result == ncclInProgress)
            status = check_deadline(self, &waited, seconds, error);
    }
    if (status == LEVIN_OK)
        status = check_nccl(self, result, error);
    if (status != LEVIN_OK)
        fail_and_abort(self, status, error);
    return status;
}

static void poll_stream(void *opaque)
{
    nccl_group *self = opaque;
    timeline *line = &self->exchanges;
    levin_error error;
    levin_status status = LEVIN_OK;
    (void)self->cuda.cuCtxSetCurrent(self->context);
    for (uint64_t next = line->reached + 1;
         status == LEVIN_OK && next <= line->marked && next == line->reached + 1; next++)
        status = timeline_query(line, next, &error);
    if (status != LEVIN_OK)
        lock_and_fail(self, status, &error);
}

static levin_status check_progress(nccl_group *self, levin_error *error)
{
    const uint64_t reached = self->exchanges.reached;
    const bool is_idle = reached == self->exchanges.marked;
    if (is_idle || reached > self->progress)
        self->since_progress = (stopwatch){0};
    self->progress = reached;
    return is_idle ? LEVIN_OK
                   : check_deadline(self, &self->since_progress, self->host->run->timeout, error);
}

static void watchdog_poll(void *opaque)
{
    nccl_group *self = opaque;
    levin_error error;
    levin_status status = check_progress(self, &error);
    pthread_mutex_lock(&self->lock);
    if (status == LEVIN_OK && self->communicator)
        status = check_nccl(self, state_of(self), &error);
    if (status != LEVIN_OK)
        fail_and_abort(self, status, &error);
    pthread_mutex_unlock(&self->lock);
}

static levin_status broadcast_id(const nccl_group *self, ncclUniqueId *id, levin_error *error)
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

static levin_status open_group(void *opaque, const levin_peers *peers, levin_error *error)
{
    nccl_group *self = opaque;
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
    LEVIN_TRY(placement_check(self->host, peers, cuda, error));
    LEVIN_TRY(broadcast_id(self, &id, error));
    LEVIN_TRY(barrier_join(&self->threads, &id, error));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclResult_t result = self->nccl.ncclCommInitRankConfig(&self->communicator, peers->size,
                                                                  id, peers->rank, &config);
    LEVIN_TRY(wait_for_call(self, result, self->host->run->timeout, error));
    LEVIN_TRY(periodic_start(&self->poller, poll_stream, self, WATCH_SECONDS, error));
    return periodic_start(&self->watchdog, watchdog_poll, self, WATCH_SECONDS, error);
}

static ncclResult_t enqueue(const nccl_group *self, const levin_exchange *exchange)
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
    default: /* A gather too: all-gather is no slower, and needs no new connections. */
        return self->nccl.ncclAllGather(mine, data, bytes / ranks, ncclUint8, all, stream);
    }
}

static levin_status wait_for_threads(nccl_group *self, levin_error *error)
{
    barrier_arrive(&self->threads);
    for (stopwatch waited = {0}; !barrier_is_open(&self->threads); back_off(&waited)) {
        LEVIN_TRY(poll_failure(self, error));
        LEVIN_TRY(check_deadline(self, &waited, self->host->run->timeout, error));
    }
    return LEVIN_OK;
}

static levin_status launch(nccl_group *self, const levin_exchange *request, levin_error *error)
{
    LEVIN_TRY(wait_for_threads(self, error));
    pthread_mutex_lock(&self->lock);
    levin_status status = poll_failure(self, error);
    if (status == LEVIN_OK && request->count > 0)
        status = wait_for_call(self, enqueue(self, request), self->host->run->timeout, error);
    pthread_mutex_unlock(&self->lock);
    LEVIN_TRY(status);
    return wait_for_threads(self, error);
}

static levin_status exchange(void *opaque, const levin_exchange *request, levin_error *error)
{
    nccl_group *self = opaque;
    const driver *cuda = &self->cuda;
    CUresult result = cuda->cuEventRecord(self->computed, self->compute);
    if (result == CUDA_SUCCESS)
        result = cuda->cuStreamWaitEvent(self->exchanges.stream, self->computed, 0);
    LEVIN_TRY(driver_check(cuda, result, "order two streams", error));
    const levin_status status = launch(self, request, error);
    if (status == LEVIN_OK)
        return timeline_mark(&self->exchanges, error);
    lock_and_fail(self, status, error);
    return status;
}

static levin_status join(void *opaque, uint64_t count, levin_error *error)
{
    nccl_group *self = opaque;
    LEVIN_TRY(poll_failure(self, error));
    return timeline_wait(&self->exchanges, count, self->compute, error);
}

static void abort_group(void *self)
{
    lock_and_fail(self, LEVIN_ABORTED, &(levin_error){"the job has failed."});
}

DEFINE_CREATE(nccl_group, .host = host, .lock = PTHREAD_MUTEX_INITIALIZER)

/* Aborting instead could drop what this rank has yet to send over a network. */
static void finalize(nccl_group *self)
{
    levin_error ignored;
    stopwatch waited = {0};
    while (self->cuda.cuStreamQuery(self->exchanges.stream) == CUDA_ERROR_NOT_READY) {
        if (check_deadline(self, &waited, CLOSING_SECONDS, &ignored) != LEVIN_OK)
            return;
        clock_sleep(200e-6);
    }
    const ncclResult_t result = self->nccl.ncclCommFinalize(self->communicator);
    if (wait_for_call(self, result, CLOSING_SECONDS, &ignored) == LEVIN_OK) {
        (void)self->nccl.ncclCommDestroy(self->communicator);
        self->communicator = NULL;
    }
}

static void destroy(void *opaque)
{
    nccl_group *self = opaque;
    periodic_stop(&self->poller); /* First, since it may need the watchdog to release it. */
    periodic_stop(&self->watchdog);
    if (self->communicator)
        finalize(self);
    abort_group(self);
    barrier_leave(&self->threads);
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
    .open = open_group,
    .exchange = exchange,
    .join = join,
    .poll = poll_failure,
    .abort = abort_group,
};

DEFINE_PLUGIN(collective, .create = create, .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_COLLECTIVE, "nccl", "", PACKAGE_VERSION, -1,
             "Between NVIDIA GPUs, on a stream of its own");

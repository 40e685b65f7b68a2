/* The collective for ranks that an MPI launcher started. It makes only nonblocking calls, so that
 * every wait can end. */
#include "plugins/collectives/common/receive_buffer.h"
#include "plugins/common/mpi_runtime.h"
#include "plugins/common/plugin.h"

#include <config.h>
#include <inttypes.h>
#include <levin/collective.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct mpi_backend {
    const levin_host *host;
    int32_t rank, size;
    int is_open;
    MPI_Comm communicator;
    receive_buffer received;
    atomic_int aborted;
} mpi_backend;

DEFINE_CREATE(mpi_backend, .host = host)

static void destroy(void *context)
{
    mpi_backend *self = context;
    /* Freeing a communicator is collective in name only: no MPI sends anything for it. */
    if (self->is_open && !mpi_is_abandoned())
        MPI_Comm_free(&self->communicator);
    receive_buffer_free(&self->received);
    free(self);
}

static levin_status suits(void *self, const levin_peers *peers, levin_error *error)
{
    (void)self;
    if (peers->has_mpi)
        return LEVIN_OK;
    return levin_fail(
        error, LEVIN_UNSUPPORTED,
        "the mpi collective needs each rank to be a task of mpirun, or of srun with "
        "--mpi=pmix, pmi2 or cray_shasta. Start the ranks that way, or use --collective=gloo.");
}

static levin_status open_communicator(void *context, const levin_peers *peers, levin_error *error)
{
    mpi_backend *self = context;
    self->rank = peers->rank;
    self->size = peers->size;
    LEVIN_TRY(mpi_start(self->host, self->host->run->rank, self->host->run->world_size, error));
    LEVIN_TRY(
        mpi_communicator(self->host, peers->job_ranks, peers->size, &self->communicator, error));
    self->is_open = 1;
    return LEVIN_OK;
}

static MPI_Datatype type_of(int32_t type)
{
    return type == LEVIN_F32   ? MPI_FLOAT
           : type == LEVIN_F64 ? MPI_DOUBLE
           : type == LEVIN_I32 ? MPI_INT32_T
                               : MPI_BYTE;
}

/* `count` is of one part, where the exchange has parts. */
static levin_status begin(mpi_backend *self, const levin_exchange *exchange, int count, char *mine,
                          MPI_Request *request, levin_error *error)
{
    MPI_Datatype type = type_of(exchange->type);
    MPI_Comm ranks = self->communicator;
    void *data = exchange->data;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how MPI defines it.
    void *const in_place = MPI_IN_PLACE;
    switch (exchange->kind) {
    case LEVIN_ALL_REDUCE:
        MPI_TRY(MPI_Iallreduce, in_place, data, count, type, MPI_SUM, ranks, request);
        break;
    case LEVIN_REDUCE_SCATTER:
        MPI_TRY(MPI_Ialltoall, data, count, type, self->received.parts[0], count, type, ranks,
                request);
        break;
    case LEVIN_ALL_GATHER:
        MPI_TRY(MPI_Iallgather, in_place, count, type, data, count, type, ranks, request);
        break;
    case LEVIN_GATHER:
        MPI_TRY(MPI_Igather, exchange->root == self->rank ? in_place : mine, count, type, data,
                count, type, exchange->root, ranks, request);
        break;
    default:
        MPI_TRY(MPI_Ibcast, data, count, type, exchange->root, ranks, request);
    }
    return LEVIN_OK;
}

static levin_status run_exchange(void *context, const levin_exchange *exchange, levin_error *error)
{
    mpi_backend *self = context;
    if (self->size == 1 || exchange->count == 0)
        return LEVIN_OK;
    const int whole = exchange->kind == LEVIN_ALL_REDUCE || exchange->kind == LEVIN_BROADCAST;
    const int64_t count = whole ? exchange->count : exchange->count / self->size;
    if (count > INT_MAX)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "MPI moves up to %d numbers at once, not %" PRId64
                          ". Use --collective=gloo.",
                          INT_MAX, count);
    const size_t part_size = (size_t)(count * levin_type_size(exchange->type));
    char *mine = (char *)exchange->data + (whole ? 0 : part_size * (size_t)self->rank);
    if (exchange->kind == LEVIN_REDUCE_SCATTER)
        LEVIN_TRY(receive_buffer_prepare(&self->received, self->size, part_size, error));
    MPI_Request request = MPI_REQUEST_NULL;
    // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it cannot see `mpi_wait` complete it.
    LEVIN_TRY(begin(self, exchange, (int)count, mine, &request, error));
    LEVIN_TRY(mpi_wait(self->host, &request, &self->aborted, error));
    // NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
    if (exchange->kind == LEVIN_REDUCE_SCATTER)
        receive_buffer_sum(&self->received, exchange->type, self->size, mine);
    return LEVIN_OK;
}

static void abort_exchanges(void *self)
{
    atomic_store(&((mpi_backend *)self)->aborted, 1);
}

static const levin_collective collective = {
    .struct_size = sizeof collective,
    .suits = suits,
    .open = open_communicator,
    .exchange = run_exchange,
    .abort = abort_exchanges,
};

DEFINE_PLUGIN(collective, .create = create, .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_COLLECTIVE, "mpi", "", PACKAGE_VERSION, 50,
             "Through MPI, for ranks that its launcher started");

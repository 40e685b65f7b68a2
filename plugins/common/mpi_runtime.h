/* What the plugins that use MPI have in common: starting it, ending it, and waiting with a
 * deadline. MPI can start only once in a process, so this is the one piece of state that outlives a
 * plugin. */
#ifndef LEVIN_COMMON_MPI_RUNTIME_H
#define LEVIN_COMMON_MPI_RUNTIME_H

#include <levin/host.h>
#include <mpi.h>

/* Starts MPI for use from any one thread at a time, unless the program or another plugin already
 * has. If it was started here, it is finalised when the process exits with status 0 and nothing was
 * abandoned: finalising waits for all ranks, which after a failure would hang. Fails unless MPI
 * agrees with the launcher on `rank` and `size`. Blocks. */
levin_status mpi_start(const levin_host *host, int32_t rank, int32_t size, levin_error *error);

/* Turns what the MPI function `call` returned into a status. */
levin_status mpi_check(int code, const char *call, levin_error *error);
#define MPI_TRY(function, ...) LEVIN_TRY(mpi_check(function(__VA_ARGS__), #function, error))

/* Completes a request, unless the job is lost, `run->timeout` passes, or `*aborted` (which may be
 * NULL) becomes true. Any thread. */
levin_status mpi_wait(const levin_host *host, MPI_Request *request, const _Atomic int *aborted,
                      levin_error *error);

/* Whether a request was left unfinished. MPI must then not be entered again, by anyone, since it
 * would go on working on memory that has been freed. */
int mpi_is_abandoned(void);

/* A private communicator of some ranks of MPI_COMM_WORLD (all, if `ranks` is NULL), which returns
 * errors rather than aborting. Only those ranks call it. Blocks. */
levin_status mpi_communicator(const levin_host *host, const int32_t *ranks, int32_t count,
                              MPI_Comm *created, levin_error *error);

#endif

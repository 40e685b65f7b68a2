#include "plugins/common/mpi_runtime.h"

#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"
#include "sdk/support/threads.h"

#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each plugin has its own copy of this file, and only MPI itself is common to them. So the flag for
 * `mpi_is_abandoned` is kept there, as the name of MPI_COMM_SELF. */
#define ABANDONED "abandoned by Levin"

/* Calls that MPI offers only in a blocking form run on a detached thread, so that they can time
 * out. */
typedef struct blocking_call {
    sem_t done;
    int code;
    MPI_Group group;
    MPI_Comm created;
} blocking_call;

/* The thread that called MPI_Init stays alive, since it must also call MPI_Finalize. */
static struct {
    blocking_call blocking_call;
    sem_t exiting;
    pid_t process;
    double timeout;
    int failed;
} main_thread;

static void abandon(void)
{
    MPI_Comm_set_name(MPI_COMM_SELF, ABANDONED);
}

int mpi_is_abandoned(void)
{
    char name[MPI_MAX_OBJECT_NAME] = "";
    int length = 0, ended = 0;
    MPI_Finalized(&ended);
    if (!ended)
        MPI_Comm_get_name(MPI_COMM_SELF, name, &length);
    return ended || strcmp(name, ABANDONED) == 0;
}

levin_status mpi_check(int code, const char *call, levin_error *error)
{
    if (code == MPI_SUCCESS)
        return LEVIN_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, text, &length);
    return levin_fail(error, LEVIN_FAILED, "%s failed: %s.", call, text);
}

static levin_status start_blocking_call(void *(*body)(void *), blocking_call *pending,
                                        levin_error *error)
{
    sem_init(&pending->done, 0, 0);
    pthread_t thread;
    LEVIN_TRY(thread_start_masked(&thread, body, pending, error));
    pthread_detach(thread);
    return LEVIN_OK;
}

static int is_done(blocking_call *pending)
{
    if (sem_trywait(&pending->done) == 0)
        return 1;
    clock_sleep(0.0005);
    return 0;
}

static levin_status wait_for_call(const levin_host *host, blocking_call *pending, const char *call,
                                  levin_error *error)
{
    stopwatch waited = {0};
    while (!is_done(pending)) {
        LEVIN_TRY(host->check(host, error));
        if (stopwatch_read(&waited) > host->run->timeout)
            return levin_fail(error, LEVIN_TIMEOUT,
                              "not every rank reached %s within %g s. Check that all tasks run "
                              "levin, or raise --timeout.",
                              call, host->run->timeout);
    }
    return mpi_check(pending->code, call, error);
}

static void *run_main_thread(void *argument)
{
    blocking_call *pending = argument;
    int provided = 0;
    /* With MPI_THREAD_MULTIPLE, Open MPI would drop a UCX that was built without thread support. */
    pending->code = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    sem_post(&pending->done);
    while (sem_wait(&main_thread.exiting) != 0)
        continue;
    MPI_Finalize();
    sem_post(&pending->done);
    return NULL;
}

static void finalise(int status, void *unused)
{
    (void)unused;
    if (status != 0 || getpid() != main_thread.process || mpi_is_abandoned())
        return;
    sem_post(&main_thread.exiting);
    stopwatch waited = {0};
    while (!is_done(&main_thread.blocking_call) && stopwatch_read(&waited) < main_thread.timeout)
        continue;
}

static levin_status initialise(const levin_host *host, levin_error *error)
{
    main_thread.process = getpid();
    main_thread.timeout = host->run->timeout;
    main_thread.failed = 1;
    sem_init(&main_thread.exiting, 0, 0);
    LEVIN_TRY(start_blocking_call(run_main_thread, &main_thread.blocking_call, error));
    LEVIN_TRY(wait_for_call(host, &main_thread.blocking_call, "MPI_Init", error));
    main_thread.failed = 0;
    MPI_TRY(MPI_Comm_set_errhandler, MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    return on_exit(finalise, NULL) == 0 ? LEVIN_OK : out_of_memory(error);
}

static levin_status start_once(const levin_host *host, levin_error *error)
{
    int started = 0, level = 0;
    if (!main_thread.failed)
        MPI_Initialized(&started);
    if (main_thread.failed || (started && mpi_is_abandoned()))
        return levin_fail(
            error, LEVIN_FAILED,
            "MPI has ended or failed in this process, and cannot start twice. Run the "
            "program again.");
    if (!started)
        LEVIN_TRY(initialise(host, error));
    MPI_TRY(MPI_Query_thread, &level);
    if (level < MPI_THREAD_SERIALIZED)
        return levin_fail(
            error, LEVIN_UNSUPPORTED,
            "Levin calls MPI from several threads, but this MPI runs without "
            "MPI_THREAD_SERIALIZED. A program that starts MPI itself must ask for that "
            "level.");
    return LEVIN_OK;
}

levin_status mpi_start(const levin_host *host, int32_t rank, int32_t size, levin_error *error)
{
    int mpi_rank = 0, mpi_size = 0;
    LEVIN_TRY(start_once(host, error));
    MPI_TRY(MPI_Comm_rank, MPI_COMM_WORLD, &mpi_rank);
    MPI_TRY(MPI_Comm_size, MPI_COMM_WORLD, &mpi_size);
    if (mpi_rank != rank || mpi_size != size)
        return levin_fail(error, LEVIN_INVALID,
                          "the launcher made this task %d of %d, but MPI says %d of %d. Use the "
                          "launcher of the MPI that Levin was built with, or --collective=gloo.",
                          rank, size, mpi_rank, mpi_size);
    return LEVIN_OK;
}

static levin_status poll_request(const levin_host *host, MPI_Request *request,
                                 const _Atomic int *aborted, levin_error *error)
{
    /* MPI moves data only while it is being called, so sleep only once the wait is plainly long. */
    const double eager = host->run->crowded ? 0.001 : 0.05;
    stopwatch watch = {0};
    for (;;) {
        int done = 0;
        MPI_TRY(MPI_Test, request, &done, MPI_STATUS_IGNORE);
        if (done)
            return LEVIN_OK;
        LEVIN_TRY(host->check(host, error));
        if (aborted && atomic_load(aborted))
            return levin_fail(error, LEVIN_ABORTED, "the exchange was abandoned.");
        const double waited = stopwatch_read(&watch);
        if (waited > host->run->timeout)
            return levin_fail(error, LEVIN_TIMEOUT,
                              "an exchange through MPI did not end within %g s. If a rank is only "
                              "slow, raise --timeout.",
                              host->run->timeout);
        if (waited < eager)
            sched_yield();
        else
            clock_sleep(waited < 1 ? 0.00005 : 0.001);
    }
}

levin_status mpi_wait(const levin_host *host, MPI_Request *request, const _Atomic int *aborted,
                      levin_error *error)
{
    const levin_status status = poll_request(host, request, aborted, error);
    if (status != LEVIN_OK)
        abandon();
    return status;
}

static void *create_communicator(void *argument)
{
    blocking_call *pending = argument;
    pending->code = MPI_Comm_create_group(MPI_COMM_WORLD, pending->group, 0, &pending->created);
    sem_post(&pending->done);
    return NULL;
}

levin_status mpi_communicator(const levin_host *host, const int32_t *ranks, int32_t count,
                              MPI_Comm *created, levin_error *error)
{
    MPI_Group world, members;
    MPI_TRY(MPI_Comm_group, MPI_COMM_WORLD, &world);
    const int code = ranks ? MPI_Group_incl(world, count, ranks, &members)
                           : MPI_Comm_group(MPI_COMM_WORLD, &members);
    MPI_Group_free(&world);
    LEVIN_TRY(mpi_check(code, "MPI_Group_incl", error));

    /* Static, since the thread still uses it after a timeout; MPI is never entered again then. */
    static blocking_call pending;
    pending.group = members;
    levin_status status = start_blocking_call(create_communicator, &pending, error);
    if (status == LEVIN_OK)
        status = wait_for_call(host, &pending, "MPI_Comm_create_group", error);
    if (status != LEVIN_OK) {
        abandon();
        return status;
    }
    MPI_Group_free(&members);
    *created = pending.created;
    MPI_TRY(MPI_Comm_set_errhandler, *created, MPI_ERRORS_RETURN);
    return LEVIN_OK;
}

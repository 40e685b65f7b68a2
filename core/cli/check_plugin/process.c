/* Runs a check, or each rank of one, in a child process, and collects its result. */
#include "core/cli/check_plugin/check.h"
#include "core/launch/signals.h"
#include "sdk/support/clock.h"
#include "sdk/support/files.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_RANKS = 4 };
static const double POLL_SECONDS = 0.001;

typedef struct check_result {
    int reported;
    levin_status status;
    levin_error error;
} check_result;

/* The ranks' state, in memory that they share with their parent. */
typedef struct rank_state {
    atomic_int aborted, arrivals;
    check_result results[MAX_RANKS];
} rank_state;

/* Where this process, if it is a check, writes its result. */
static check_result *own_result;

__attribute__((noreturn)) static void exit_with(levin_status status)
{
    own_result->status = status;
    own_result->reported = 1;
    _exit(0);
}

static void *map_shared(uint64_t size)
{
    void *memory = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void *check_alloc(uint64_t size)
{
    void *memory = map_shared(size);
    if (!memory)
        exit_with(levin_fail(&own_result->error, LEVIN_NO_MEMORY, "cannot allocate %llu bytes.",
                             (unsigned long long)size));
    return memory;
}

static pid_t start(check_env *self, rank_state *ranks, int32_t rank, int32_t size, check_body body)
{
    const pid_t parent = getpid();
    (void)fflush(NULL);
    const pid_t child = fork();
    if (child != 0)
        return child;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(1);
    signals_restore();
    /* Standard output carries the report, whatever the plugin prints. */
    (void)dup2(STDERR_FILENO, STDOUT_FILENO);
    self->rank_state = ranks;
    self->run.rank = self->run.local_rank = rank;
    self->run.world_size = self->run.local_size = size;
    own_result = &ranks->results[rank];
    exit_with(body(self, &own_result->error));
}

/* Returns 0 if the child is still running. */
static int reap(pid_t child, check_result *result)
{
    int wait_status = 0;
    if (waitpid(child, &wait_status, WNOHANG) == 0)
        return 0;
    if (WIFSIGNALED(wait_status))
        result->status = levin_fail(&result->error, LEVIN_FAILED,
                                    "it crashed (%s). Run this command under a debugger that "
                                    "follows children to see where.",
                                    strsignal(WTERMSIG(wait_status)));
    else if (!result->reported)
        result->status =
            levin_fail(&result->error, LEVIN_FAILED,
                       "it ended the process, with status %d. Return an error instead.",
                       WEXITSTATUS(wait_status));
    else if (result->status != LEVIN_OK && !result->error.message[0])
        levin_error_set(&result->error, "it failed with status %d, and no message. Use levin_fail.",
                        result->status);
    return 1;
}

/* Returns the first failure, since later ones follow from it. */
static levin_status wait_for_ranks(rank_state *ranks, pid_t *children, int32_t size, double seconds,
                                   levin_error *error)
{
    const double deadline = clock_seconds() + seconds;
    for (int32_t left = size; left > 0; clock_sleep(POLL_SECONDS)) {
        for (int32_t rank = 0; rank < size; rank++) {
            check_result *result = &ranks->results[rank];
            if (children[rank] <= 0 || !reap(children[rank], result))
                continue;
            children[rank] = 0;
            left--;
            if (result->status == LEVIN_OK)
                continue;
            *error = result->error;
            if (size > 1 && result->status != CHECK_SKIPPED)
                levin_error_set(error, "rank %d of %d: %.990s", rank, size, result->error.message);
            return result->status;
        }
        if (signals_pending())
            return levin_fail(error, LEVIN_STOPPED, "it was interrupted.");
        if (left > 0 && clock_seconds() > deadline)
            return levin_fail(error, LEVIN_TIMEOUT,
                              "it did not finish within %g seconds. If it is only slow, raise "
                              "--timeout.",
                              seconds);
    }
    return LEVIN_OK;
}

levin_status check_ranks(check_env *self, int32_t ranks, check_body body, levin_error *error)
{
    rank_state *shared = map_shared(sizeof *shared);
    if (!shared)
        return out_of_memory(error);
    pid_t children[MAX_RANKS] = {0};
    levin_status status = LEVIN_OK;
    for (int32_t rank = 0; rank < ranks && status == LEVIN_OK; rank++)
        if ((children[rank] = start(self, shared, rank, ranks, body)) < 0)
            status = file_fail(error, LEVIN_FAILED, "start", "a process");
    if (status == LEVIN_OK)
        status = wait_for_ranks(shared, children, ranks, self->time_limit, error);
    for (int32_t rank = 0; rank < ranks; rank++)
        if (children[rank] > 0 && kill(children[rank], SIGKILL) == 0)
            (void)waitpid(children[rank], NULL, 0);
    munmap(shared, sizeof *shared + 1);
    return status;
}

static levin_status run_check(check_env *self, levin_error *error)
{
    const check *current = self->check;
    if (current->prepare)
        LEVIN_TRY(current->prepare(self, error));
    return current->ranks ? check_ranks(self, current->ranks, current->body, error)
                          : current->body(self, error);
}

levin_status check_in_child(check_env *self, levin_error *error)
{
    return check_ranks(self, 1, run_check, error);
}

void check_barrier(const check_env *self)
{
    const int size = self->run.world_size;
    const int goal = (atomic_fetch_add(&self->rank_state->arrivals, 1) / size + 1) * size;
    while (atomic_load(&self->rank_state->arrivals) < goal)
        clock_sleep(POLL_SECONDS);
}

void check_abort_job(const check_env *self)
{
    atomic_store(&self->rank_state->aborted, 1);
}

int check_job_aborted(const check_env *self)
{
    return atomic_load(&self->rank_state->aborted);
}

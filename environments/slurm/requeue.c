#include "environments/slurm/requeue.h"

#include "sdk/support/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns 0 or an errno. */
static int start(const char *job, int output, pid_t *child)
{
    char *const arguments[] = {"scontrol", "requeue", (char *)job, NULL};
    posix_spawn_file_actions_t files;
    int problem = posix_spawn_file_actions_init(&files);
    if (problem != 0)
        return problem;
    problem = posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    if (problem == 0)
        problem = posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
    if (problem == 0)
        problem = posix_spawnp(child, arguments[0], &files, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&files);
    return problem;
}

/* Returns why it failed, or NULL. */
static const char *finish(pid_t child, int output, double seconds, char *said, size_t size)
{
    const double deadline = clock_seconds() + seconds;
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (clock_seconds() >= deadline) {
            kill(child, SIGKILL);
            waitpid(child, NULL, 0);
            return "it did not answer in time";
        }
        clock_sleep(0.005);
    }
    /* Slurm's first act on a requeue is to send SIGTERM to all of the job, scontrol included. */
    if (status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM))
        return NULL;
    const ssize_t count = read(output, said, size - 1);
    said[count > 0 ? count : 0] = '\0';
    said[strcspn(said, "\n")] = '\0';
    return said[0] ? said : "it gave no reason";
}

levin_status requeue(const char *job, double seconds, levin_error *error)
{
    char said[256];
    const char *reason = NULL;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
        reason = strerror(errno);
    } else {
        pid_t child = 0;
        const int problem = start(job, ends[1], &child);
        close(ends[1]);
        reason = problem ? strerror(problem) : finish(child, ends[0], seconds, said, sizeof said);
        close(ends[0]);
    }
    if (reason)
        return levin_fail(error, LEVIN_FAILED,
                          "`scontrol requeue %s` failed: %s. The checkpoint is complete; submit "
                          "the job again with --ckpt-path=last.",
                          job, reason);
    return LEVIN_OK;
}

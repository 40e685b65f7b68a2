/* ddp whose ranks are placed on a Ray cluster. Only Python can talk to Ray, so this runs the driver
 * levin_ray.py, whose workers each run the same command again as one rank. */
#include "plugins/common/plugin.h"
#include "plugins/strategies/common/engine.h"
#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <config.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const levin_option options[] = {
    ENGINE_BUCKET_OPTION,
    {"address", LEVIN_OPTION_TEXT, NULL,
     "The cluster, as HOST:PORT (default: RAY_ADDRESS, or the one that this machine belongs to)"},
    {"cpus-per-worker", LEVIN_OPTION_REAL, "1", "CPUs to reserve for each rank", "(0,)"},
    {"gpus-per-worker", LEVIN_OPTION_INTEGER, NULL,
     "GPUs to reserve for each rank (default: 1 if the accelerator is cuda, else 0)", "[0,1]"},
    {"placement", LEVIN_OPTION_TEXT, "pack", "How Ray distributes the ranks over its nodes",
     "pack|spread|strict_pack|strict_spread"},
    {"python", LEVIN_OPTION_PATH, "python3", "A Python that has the cluster's version of Ray"},
    {"program", LEVIN_OPTION_PATH, NULL, "Where levin is on the workers (default: as here)"},
};

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    return engine_create(host, sizeof(engine), SHARD_NOTHING, self, error);
}

static levin_status resolve(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    if (situation->launched)
        return engine_resolve_exec(self, situation, choice, error);
    choice->launch = LEVIN_LAUNCH_DELEGATE;
    choice->reason = "Ray places the ranks";
    return LEVIN_OK;
}

/* The driver is installed above the plugins' folder, so that a prefix can be moved. */
static levin_status find_driver(char path[PATH_MAX], levin_error *error)
{
    Dl_info plugin;
    char file[PATH_MAX];
    if (!dladdr(options, &plugin) || !realpath(plugin.dli_fname, file))
        return levin_fail(error, LEVIN_FAILED, "cannot tell where the ddp_ray plugin's file is.");
    *strrchr(file, '/') = '\0';
    LEVIN_TRY(path_join(path, file, "../levin_ray.py", error));
    return access(path, R_OK) == 0 ? LEVIN_OK
                                   : file_fail(error, LEVIN_INVALID, "read the Ray driver", path);
}

/* Appends an argument and its zero byte to `words`. */
static levin_status add_argument(buffer *words, const char *start, const char *rest,
                                 levin_error *error)
{
    LEVIN_TRY(buffer_append(words, start, strlen(start), error));
    return buffer_append(words, rest, strlen(rest) + 1, error);
}

static levin_status build_command(const levin_host *host, const char *const *arguments,
                                  int32_t ranks, buffer *words, levin_error *error)
{
    char driver[PATH_MAX], workers[16], timeout[32];
    LEVIN_TRY(find_driver(driver, error));
    (void)snprintf(workers, sizeof workers, "%d", ranks);
    (void)snprintf(timeout, sizeof timeout, "%.0fe-3", host->run->timeout * 1000);
    const char *gpus = host->option(host, "gpus-per-worker")->text;
    if (!gpus)
        gpus = strcmp(host->run->accelerator, "cuda") == 0 ? "1" : "0";
    const char *program = host->option(host, "program")->text;
    const char *const parts[][2] = {
        {"", host->option(host, "python")->text},
        {"", driver},
        {"--workers=", workers},
        {"--timeout=", timeout},
        {"--address=", host->option(host, "address")->text},
        {"--cpus=", host->option(host, "cpus-per-worker")->text},
        {"--gpus=", gpus},
        {"--placement=", host->option(host, "placement")->text},
        {"--", ""},
        {"", program ? program : arguments[0]},
    };
    for (size_t index = 0; index < LEVIN_COUNT(parts); index++)
        if (parts[index][1])
            LEVIN_TRY(add_argument(words, parts[index][0], parts[index][1], error));
    for (size_t index = 1; arguments[index]; index++)
        LEVIN_TRY(add_argument(words, "", arguments[index], error));
    return LEVIN_OK;
}

/* The driver dies with its parent, and Ray then ends the workers. It has a process group of its
 * own, so that a Ctrl-C reaches it once, forwarded by this process. */
static levin_status start_driver(char *const *command, const sigset_t *mask, pid_t *driver,
                                 levin_error *error)
{
    int errno_pipe[2], reason = 0;
    const pid_t parent = getpid();
    if (pipe2(errno_pipe, O_CLOEXEC) != 0)
        return file_fail(error, LEVIN_FAILED, "run", command[0]);
    *driver = fork();
    if (*driver == 0) {
        setpgid(0, 0);
        sigprocmask(SIG_SETMASK, mask, NULL);
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
            execvp(command[0], command);
        reason = errno;
        _exit(write(errno_pipe[1], &reason, sizeof reason) < 0 ? 126 : 127);
    }
    if (*driver < 0)
        reason = errno;
    close(errno_pipe[1]);
    if (*driver > 0 && TEMP_FAILURE_RETRY(read(errno_pipe[0], &reason, sizeof reason)) > 0)
        waitpid(*driver, NULL, 0);
    close(errno_pipe[0]);
    if (reason != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "cannot run %s: %s. Name a Python that has Ray with --strategy.python.",
                          command[0], strerror(reason));
    return LEVIN_OK;
}

/* Forwards `signals` until the driver ends. The driver enforces the timeouts. */
static levin_status wait_for_driver(pid_t driver, const sigset_t *signals, int32_t *exit_status,
                                    levin_error *error)
{
    int wait_status = 0;
    pid_t ended;
    while ((ended = waitpid(driver, &wait_status, WNOHANG)) == 0) {
        const int number = sigtimedwait(signals, NULL, &(struct timespec){0, 50000000});
        if (number > 0)
            kill(driver, number);
    }
    if (ended < 0)
        return file_fail(error, LEVIN_FAILED, "wait for", "the Ray driver");
    if (WIFSIGNALED(wait_status) && !sigismember(signals, WTERMSIG(wait_status)))
        return levin_fail(error, LEVIN_FAILED, "the Ray driver was killed by signal %d (%s).",
                          WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
    *exit_status =
        WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
    return LEVIN_OK;
}

static levin_status run_driver(const buffer *words, int32_t *exit_status, levin_error *error)
{
    char **command = calloc(words->size + 1, sizeof *command);
    if (!command)
        return out_of_memory(error);
    for (size_t at = 0, count = 0; at < words->size; at += strlen(words->data + at) + 1)
        command[count++] = words->data + at;
    static const int stopping[] = {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGHUP};
    sigset_t signals, before;
    sigemptyset(&signals);
    for (size_t index = 0; index < LEVIN_COUNT(stopping); index++)
        sigaddset(&signals, stopping[index]);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    pid_t driver = 0;
    levin_status status = start_driver(command, &before, &driver, error);
    if (status == LEVIN_OK)
        status = wait_for_driver(driver, &signals, exit_status, error);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(command);
    return status;
}

static levin_status launch(void *self, const char *const *arguments, int32_t ranks,
                           int32_t *exit_status, levin_error *error)
{
    buffer words = {0};
    levin_status status = build_command(((engine *)self)->host, arguments, ranks, &words, error);
    if (status == LEVIN_OK)
        status = run_driver(&words, exit_status, error);
    buffer_free(&words);
    return status;
}

static const levin_strategy table = {ENGINE_SLOTS, .resolve = resolve, .launch = launch};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = engine_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "ddp_ray", "", PACKAGE_VERSION, 0,
             "A replica per process, placed on a Ray cluster");

/* A callback that makes one rank misbehave at one step. Every rank leaves a file `rank-N` with its
 * process and its place, and the troubled one leaves `troubled`. It misbehaves only if that file is
 * not there yet, so a restarted job runs through. */
#include <fcntl.h>
#include <levin/callback.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static levin_status record_placement(const levin_run *run, levin_error *error)
{
    char name[32];
    (void)snprintf(name, sizeof name, "rank-%d", run->rank);
    FILE *file = fopen(name, "we");
    if (!file)
        return levin_fail(error, LEVIN_FAILED, "cannot write %s.", name);
    (void)fprintf(file,
                  "{\"pid\": %d, \"local_rank\": %d, \"local_size\": %d, \"node_rank\": %d, "
                  "\"threads\": %d}\n",
                  getpid(), run->local_rank, run->local_size, run->node_rank, run->threads);
    (void)fclose(file);
    return LEVIN_OK;
}

/* Stops the process group as Ctrl-Z does, while the other ranks wait for this one. */
static levin_status suspend_job(levin_error *error)
{
    const struct timespec moment = {0, 300000000};
    nanosleep(&moment, NULL);
    kill(0, SIGSTOP);
    nanosleep(&moment, NULL);
    if (close(creat("continued", 0644)) != 0)
        return levin_fail(error, LEVIN_FAILED, "cannot write a marker.");
    return LEVIN_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): it is meant to overflow the stack.
static int overflow_stack(const volatile char *caller)
{
    volatile char frame[4096] = {*caller};
    return frame[0] ? overflow_stack(frame) + frame[1] : 0;
}

/* Returns unless `fault` is a way to crash. */
static void crash(const char *fault)
{
    const char *volatile unmapped = (const char *)8;
    void (*volatile nowhere)(void) = NULL;
    if (strcmp(fault, "segfault") == 0)
        _exit((int)strlen(unmapped));
    if (strcmp(fault, "jump") == 0)
        nowhere(); // NOLINT(clang-analyzer-core.CallAndMessage)
    if (strcmp(fault, "overflow") == 0)
        _exit(overflow_stack(fault));
    if (strcmp(fault, "abort") == 0)
        abort();
}

static levin_status inject_fault(const char *fault, levin_error *error)
{
    crash(fault);
    if (strcmp(fault, "nothing") == 0)
        return LEVIN_OK;
    if (strcmp(fault, "suspend") == 0)
        return suspend_job(error);
    if (strcmp(fault, "fail") == 0)
        return levin_fail(error, LEVIN_FAILED, "the disk is on fire.");
    if (strcmp(fault, "refuse") == 0)
        return levin_fail(error, LEVIN_INVALID, "the input is wrong.");
    if (strcmp(fault, "die") == 0)
        (void)raise(SIGKILL);
    if (strcmp(fault, "exit") == 0)
        _exit(0);
    const struct timespec long_while = {600, 0};
    while (nanosleep(&long_while, NULL) != 0 && strcmp(fault, "hang") == 0)
        continue;
    return LEVIN_OK;
}

static levin_status event(void *self, const levin_event *what, levin_error *error)
{
    const levin_host *host = self;
    if (what->kind == LEVIN_EVENT_START)
        return record_placement(host->run, error);
    if (what->kind != LEVIN_EVENT_STEP_BEGIN)
        return LEVIN_OK;
    const struct timespec pace = {0, (long)(host->option(host, "pace")->real * 1e9)};
    nanosleep(&pace, NULL);
    if (host->run->rank != host->option(host, "rank")->integer ||
        host->run->step != host->option(host, "step")->integer)
        return LEVIN_OK;
    const int marker = open("troubled", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (marker < 0)
        return LEVIN_OK;
    close(marker);
    return inject_fault(host->option(host, "deed")->text, error);
}

static const levin_option options[] = {
    {"rank", LEVIN_OPTION_INTEGER, "-1", "The rank that misbehaves", NULL},
    {"step", LEVIN_OPTION_INTEGER, "3", "After this many steps", NULL},
    {"deed", LEVIN_OPTION_TEXT, "hang", "What it does",
     "nothing|hang|await-signal|fail|refuse|die|exit|suspend|segfault|jump|overflow|abort"},
    {"pace", LEVIN_OPTION_REAL, "0", "Seconds that every rank sleeps in each step", "[0,1)"},
};

static const levin_callback callback = {.struct_size = sizeof callback, .event = event};
static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &callback};

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "trouble", "", "1.0", -1, "Misbehaves, for the tests");

/* Counts the visible GPUs without initialising CUDA, after which a process cannot fork. */
#include "gpu.h"

#include "nvidia/management.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 120 };

/* Small enough for a pipe to carry in one piece. */
typedef struct answer {
    CUresult result;
    int32_t devices;
} answer;

static int receive(int from, answer *said)
{
    struct pollfd readable = {.fd = from, .events = POLLIN};
    int ready = 0;
    do
        ready = poll(&readable, 1, PATIENCE_SECONDS * 1000);
    while (ready < 0 && errno == EINTR);
    return ready > 0 && read(from, said, sizeof *said) == sizeof *said;
}

static levin_status cannot_ask(int problem, levin_error *error)
{
    return levin_fail(error, LEVIN_FAILED, "cannot start a process to count the GPUs: %s.",
                      strerror(problem));
}

/* A child initialises CUDA in this process's place. */
static levin_status ask_in_child(const driver *cuda, int32_t *devices, levin_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return cannot_ask(errno, error);
    answer said = {0};
    const pid_t child = fork();
    const int problem = errno;
    if (child == 0) {
        said.result = driver_start(cuda, &said.devices);
        _exit(write(ends[1], &said, sizeof said) != sizeof said);
    }
    close(ends[1]);
    const int answered = child > 0 && receive(ends[0], &said);
    close(ends[0]);
    if (child < 0)
        return cannot_ask(problem, error);
    if (!answered)
        (void)kill(child, SIGKILL);
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    if (!answered)
        return levin_fail(error, LEVIN_FAILED,
                          "the NVIDIA driver did not say how many GPUs there are. Check "
                          "nvidia-smi, or use --accelerator=cpu.");
    *devices = said.devices;
    return driver_check(cuda, said.result, "start", error);
}

levin_status gpu_count(void *self, int32_t *devices, levin_error *error)
{
    (void)self;
    driver cuda;
    LEVIN_TRY(driver_load(&cuda, error));
    /* This succeeds only if CUDA is initialised already. */
    if (cuda.cuDeviceGetCount(devices) == CUDA_SUCCESS)
        return LEVIN_OK;
    management nvml;
    *devices = COUNT_UNKNOWN;
    if (management_open(&nvml, error) == LEVIN_OK) {
        *devices = management_count_visible(&nvml, getenv("CUDA_VISIBLE_DEVICES"));
        (void)nvml.nvmlShutdown();
    }
    if (*devices != COUNT_UNKNOWN)
        return LEVIN_OK;
    *devices = 0;
    return ask_in_child(&cuda, devices, error);
}

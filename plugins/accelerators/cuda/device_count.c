/* Counts the visible GPUs without initialising CUDA, after which a process cannot fork. */
#include "gpu.h"

#include "plugins/common/nvidia/nvml.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TIMEOUT_SECONDS = 120 };

/* Small enough for a pipe to carry in one piece. */
typedef struct count_result {
    CUresult result;
    int32_t devices;
} count_result;

static int receive(int from, count_result *reply)
{
    struct pollfd readable = {.fd = from, .events = POLLIN};
    int ready = 0;
    do
        ready = poll(&readable, 1, TIMEOUT_SECONDS * 1000);
    while (ready < 0 && errno == EINTR);
    return ready > 0 && read(from, reply, sizeof *reply) == sizeof *reply;
}

static levin_status fork_failed(int saved_errno, levin_error *error)
{
    return levin_fail(error, LEVIN_FAILED, "cannot start a process to count the GPUs: %s.",
                      strerror(saved_errno));
}

/* A child initialises CUDA in this process's place. */
static levin_status count_in_child(const driver *cuda, int32_t *devices, levin_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fork_failed(errno, error);
    count_result reply = {0};
    const pid_t child = fork();
    const int saved_errno = errno;
    if (child == 0) {
        reply.result = driver_start(cuda, &reply.devices);
        _exit(write(ends[1], &reply, sizeof reply) != sizeof reply);
    }
    close(ends[1]);
    const int answered = child > 0 && receive(ends[0], &reply);
    close(ends[0]);
    if (child < 0)
        return fork_failed(saved_errno, error);
    if (!answered)
        (void)kill(child, SIGKILL);
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    if (!answered)
        return levin_fail(error, LEVIN_FAILED,
                          "the NVIDIA driver did not say how many GPUs there are. Check "
                          "nvidia-smi, or use --accelerator=cpu.");
    *devices = reply.devices;
    return driver_check(cuda, reply.result, "start", error);
}

levin_status gpu_count(void *self, int32_t *devices, levin_error *error)
{
    (void)self;
    driver cuda;
    LEVIN_TRY(driver_load(&cuda, error));
    /* This succeeds only if CUDA is initialised already. */
    if (cuda.cuDeviceGetCount(devices) == CUDA_SUCCESS)
        return LEVIN_OK;
    nvml_api nvml;
    *devices = COUNT_UNKNOWN;
    if (nvml_open(&nvml, error) == LEVIN_OK) {
        *devices = nvml_count_visible(&nvml, getenv("CUDA_VISIBLE_DEVICES"));
        (void)nvml.nvmlShutdown();
    }
    if (*devices != COUNT_UNKNOWN)
        return LEVIN_OK;
    *devices = 0;
    return count_in_child(&cuda, devices, error);
}

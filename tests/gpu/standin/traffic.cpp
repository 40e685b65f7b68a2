/* The trace, and the measurement that checks its counts. */
#include "traffic.h"

#include <csignal>
#include <cstdio>
#include <fcntl.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

namespace standin
{

static const size_t page = sysconf(_SC_PAGESIZE);
static volatile int64_t bytes_read, bytes_written;
static const CUctx_st *watched;

/* A page starts out of reach. It is opened for reading when first read, and wholly when written. */
static void on_fault(int /*signal*/, siginfo_t *fault, void *state)
{
#ifdef __x86_64__
    const bool writes = ((ucontext_t *)state)->uc_mcontext.gregs[REG_ERR] & 2;
#else
    const bool writes = false;
    violation("watch_pages needs x86-64");
#endif
    char *start = (char *)fault->si_addr - (uintptr_t)fault->si_addr % page;
    require(within(watched->memory, fault->si_addr, 1), "an access outside the device's memory");
    require(mprotect(start, page, writes ? PROT_READ | PROT_WRITE : PROT_READ) == 0,
            "mprotect failed");
    (writes ? bytes_written : bytes_read) += (int64_t)page;
}

static void run_watched(CUctx_st &device, const work &task)
{
    struct sigaction ours = {}, before = {};
    ours.sa_sigaction = on_fault;
    ours.sa_flags = SA_SIGINFO;
    sigset_t faults, mask;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    watched = &device;
    bytes_read = bytes_written = 0;
    sigaction(SIGSEGV, &ours, &before);
    pthread_sigmask(SIG_UNBLOCK, &faults, &mask);
    protect_all(device, PROT_NONE);
    task();
    protect_all(device, PROT_READ | PROT_WRITE);
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    sigaction(SIGSEGV, &before, nullptr);
}

work counted(const traffic &moved, work task)
{
    static const char *path = std::getenv("STANDIN_TRACE");
    if (!path)
        return task;
    static const int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    require(file >= 0, "cannot open the trace");
    return [=, &device = context()] {
        std::string line =
            moved.name + " " + std::to_string(moved.read) + " " + std::to_string(moved.written);
        if (quirk("watch_pages")) {
            run_watched(device, task);
            line += " " + std::to_string(bytes_read) + " " + std::to_string(bytes_written);
        } else {
            task();
        }
        return dprintf(file, "%s\n", line.c_str()), true;
    };
}

} // namespace standin

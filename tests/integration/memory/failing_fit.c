/* Runs `fit` again and again, each time with another allocation failing.
 *
 *     failing_fit OPTION... <<< "N FOLDER"
 *
 * For each line of its input it fits in FOLDER while the Nth allocation fails, and answers with the
 * number of allocations, the status, the number of blocks leaked, and the message. The first fit
 * runs in this process, which loads the plugins and fills the C library's caches. The others run in
 * forked children, so they are quick and may crash. FOLDER/stderr gets what a fit prints, and the
 * stack of the failed allocation.
 *
 * This program's malloc replaces the C library's for the core, the plugins and their libraries. */
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <levin/trainer.h>
#include <limits.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* AddressSanitizer's own functions allocate without malloc, so it finds the leaks itself. It also
 * allocates before it is ready for instrumented code. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#define REAL(name) __asm__("__interceptor_" name)
#define LEAKED(blocks) __lsan_do_recoverable_leak_check()
#define UNCHECKED(call) (__lsan_disable(), (call), __lsan_enable())
#else
#define REAL(name) __asm__("__libc_" name)
#define LEAKED(blocks) (blocks)
#define UNCHECKED(call) (call)
#endif
#define BARE __attribute__((no_sanitize("address", "undefined")))
#define REPLACES __attribute__((visibility("default"))) BARE

void *real_malloc(size_t size) REAL("malloc");
void *real_calloc(size_t count, size_t size) REAL("calloc");
void *real_realloc(void *block, size_t size) REAL("realloc");
void *real_memalign(size_t alignment, size_t size) REAL("memalign");
void real_free(void *block) REAL("free");

enum { TIME_LIMIT_SECONDS = 60, STACK_DEPTH = 24 };

static atomic_long allocations, failing_allocation, live_blocks;

static void print_stack(int descriptor)
{
    void *stack[STACK_DEPTH];
    backtrace_symbols_fd(stack, backtrace(stack, STACK_DEPTH), descriptor);
}

BARE static int fails_now(void)
{
    if (++allocations != failing_allocation)
        return 0;
    print_stack(STDERR_FILENO);
    errno = ENOMEM;
    return 1;
}

BARE static void *counted(void *block)
{
    live_blocks += block != NULL;
    return block;
}

REPLACES void *malloc(size_t size)
{
    return fails_now() ? NULL : counted(real_malloc(size));
}

REPLACES void *calloc(size_t count, size_t size)
{
    return fails_now() ? NULL : counted(real_calloc(count, size));
}

REPLACES void *realloc(void *block, size_t size)
{
    if (!block)
        return malloc(size);
    return fails_now() ? NULL : real_realloc(block, size);
}

REPLACES void *aligned_alloc(size_t alignment, size_t size)
{
    return fails_now() ? NULL : counted(real_memalign(alignment, size));
}

REPLACES int posix_memalign(void **block, size_t alignment, size_t size)
{
    *block = aligned_alloc(alignment, size);
    return *block ? 0 : ENOMEM;
}

REPLACES void free(void *block)
{
    live_blocks -= block != NULL;
    real_free(block);
}

/* Waiting for the disk would take most of the time, and shows nothing here. */
REPLACES int fsync(int descriptor)
{
    (void)descriptor;
    return 0;
}

REPLACES int fdatasync(int descriptor)
{
    return fsync(descriptor);
}

static void fit(long failing, int count, char **options)
{
    levin_trainer *trainer = NULL;
    levin_error error = {""};
    const long blocks_before = live_blocks;
    allocations = 0;
    failing_allocation = failing;
    levin_status status = levin_trainer_create(0, &trainer, &error);
    if (status == LEVIN_OK)
        status = levin_trainer_parse(trainer, count, options, &error);
    if (status == LEVIN_OK)
        status = levin_trainer_fit(trainer, &error);
    levin_trainer_destroy(trainer);
    failing_allocation = 0;
    const long made = allocations, leaked = LEAKED(live_blocks - blocks_before);
    (void)blocks_before;
    error.message[strcspn(error.message, "\n")] = '\0';
    printf("%ld %d %ld %s\n", made, status, leaked, status == LEVIN_OK ? "" : error.message);
    (void)fflush(stdout);
}

static void fit_in_child(long failing, int count, char **options)
{
    const pid_t child = fork();
    if (child == 0) {
        alarm(TIME_LIMIT_SECONDS);
        fit(failing, count, options);
        _exit(0);
    }
    int wait_status = 0;
    if (child < 0 || waitpid(child, &wait_status, 0) != child || wait_status != 0)
        printf("%ld -1 0 it crashed or hung, with wait status %d\n", failing, wait_status);
    (void)fflush(stdout);
}

int main(int argc, char **argv)
{
    char line[PATH_MAX];
    UNCHECKED(print_stack(-1)); /* The first call loads a library, which allocates. */
    for (int warm = 0; fgets(line, sizeof line, stdin); warm = 1) {
        char *folder = NULL;
        line[strcspn(line, "\n")] = '\0';
        const long failing = strtol(line, &folder, 10);
        const int messages = chdir(folder + 1) == 0 ? creat("stderr", 0644) : -1;
        if (messages < 0 || dup2(messages, STDERR_FILENO) < 0)
            return 1;
        close(messages);
        if (warm)
            fit_in_child(failing, argc - 1, argv + 1);
        else /* What the dynamic loader keeps would seem leaked, since it came through this malloc.
              */
            UNCHECKED(fit(failing, argc - 1, argv + 1));
    }
    return 0;
}

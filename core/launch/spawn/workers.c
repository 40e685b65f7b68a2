#include "core/launch/spawn/workers.h"

#include "core/launch/signals.h"
#include "core/launch/spawn/parent.h"
#include "core/launch/spawn/process.h"
#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"
#include "sdk/support/files.h"
#include "sdk/support/threads.h"

#include <argz.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct worker {
    pid_t process; /* 0 once it has been reaped. */
    int socket;
} worker;

static struct {
    pthread_mutex_t lock;            /* For reaping. */
    pid_t parent;                    /* A forked copy of this process does not own them. */
    worker list[MAX_RANKS_PER_TASK]; /* By index, so the first is not used. */
    int32_t size;
    double timeout;
    char folder[PATH_MAX];
} workers = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Workers repeat the program's calls of chdir, so they start in the folder where it started. */
__attribute__((constructor)) static void note_starting_folder(void)
{
    if (!getcwd(workers.folder, sizeof workers.folder))
        workers.folder[0] = '\0';
}

/* All that a child needs between fork and exec, where it may not allocate. */
typedef struct command {
    const placement *layout;
    char program[PATH_MAX];
    buffer words;
    char **arguments, **variables;
    char rank[64], parent_info[96];
    levin_status status;
    levin_error *error;
    sem_t finished;
} command;

static levin_status read_arguments(command *self, levin_error *error)
{
    const levin_sink sink = buffer_sink(&self->words);
    LEVIN_TRY(file_read_all("/proc/self/cmdline", &sink, error));
    self->arguments = calloc(self->words.size + 1, sizeof(char *));
    if (!self->arguments)
        return out_of_memory(error);
    argz_extract(self->words.data, self->words.size, self->arguments);
    return LEVIN_OK;
}

static int starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static levin_status prepare(command *self, levin_error *error)
{
    /* The program's real path reads better in ps. /proc/self/exe serves if that file is gone. */
    static const char running[] = "/proc/self/exe";
    if (readlink(running, self->program, sizeof self->program - 1) <= 0 ||
        access(self->program, X_OK) != 0)
        memcpy(self->program, running, sizeof running);
    LEVIN_TRY(read_arguments(self, error));

    size_t count = 0;
    while (environ && environ[count])
        count++;
    char **next = self->variables = calloc(count + 3, sizeof(char *));
    if (!next)
        return out_of_memory(error);
    *next++ = self->rank;
    *next++ = self->parent_info;
    for (size_t i = 0; i < count; i++)
        if (!starts_with(environ[i], RANK_VARIABLE "=") &&
            !starts_with(environ[i], PARENT_VARIABLE "="))
            *next++ = environ[i];
    return LEVIN_OK;
}

static void exec_worker(const command *self, int socket)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* A Ctrl-C that came before the child has its handlers would kill it. */
    signals_hold();
    const int null_device = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (null_device >= 0 && socket != STDIN_FILENO)
        dup2(null_device, STDIN_FILENO);
    (void)!chdir(workers.folder);
    if (fcntl(socket, F_SETFD, 0) == 0)
        execve(self->program, self->arguments, self->variables);
    _exit(127);
}

static levin_status start_workers(command *self, levin_error *error)
{
    for (int32_t index = 1; index < workers.size; index++) {
        const int32_t rank = placement_rank(self->layout, index);
        int ends[2] = {-1, -1};
        pid_t process = -1;
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0) {
            (void)snprintf(self->rank, sizeof self->rank, RANK_VARIABLE "=%d", rank);
            (void)snprintf(self->parent_info, sizeof self->parent_info, PARENT_VARIABLE "=%d,%d,%d",
                           index, workers.parent, ends[1]);
            process = process_fork();
        }
        if (process == 0)
            exec_worker(self, ends[1]);
        const int cause = errno;
        close(ends[1]);
        if (process < 0) {
            close(ends[0]);
            return levin_fail(error, LEVIN_FAILED, "cannot start rank %d: %s.", rank,
                              strerror(cause));
        }
        workers.list[index] = (worker){process, ends[0]};
    }
    return LEVIN_OK;
}

/* The spawner thread never returns, since PR_SET_PDEATHSIG kills its children when it does. */
static void *spawner_thread(void *context)
{
    command *self = context;
    self->status = start_workers(self, self->error);
    sem_post(&self->finished);
    for (;;)
        pause();
    return NULL;
}

static levin_status start_from_persistent_thread(command *self, levin_error *error)
{
    if (syscall(SYS_gettid) == getpid())
        return start_workers(self, error);
    pthread_t thread;
    self->error = error;
    sem_init(&self->finished, 0, 0);
    LEVIN_TRY(thread_start_masked(&thread, spawner_thread, self, error));
    pthread_detach(thread);
    while (sem_wait(&self->finished) != 0)
        continue;
    return self->status;
}

static void reap(worker *each, stopwatch *waited, double seconds)
{
    process_reap(each->process, waited, seconds);
    close(each->socket);
    each->process = 0;
}

static void wait_for_workers_at_exit(void)
{
    if (workers.parent != getpid())
        return;
    pthread_mutex_lock(&workers.lock);
    /* A worker that waits for another call sees the end of the stream. */
    for (int32_t index = 1; index < workers.size; index++)
        if (workers.list[index].process > 0)
            shutdown(workers.list[index].socket, SHUT_WR);
    stopwatch waited = {0};
    for (int32_t index = 1; index < workers.size; index++)
        if (workers.list[index].process > 0)
            reap(&workers.list[index], &waited, workers.timeout);
    workers.size = 0;
    pthread_mutex_unlock(&workers.lock);
}

static levin_status check_workers(const placement *layout, levin_error *error)
{
    if (workers.size != layout->ranks_per_task)
        return levin_fail(error, LEVIN_INVALID,
                          "this program already runs as %d ranks, so a later call cannot have %d. "
                          "Keep --devices the same, or use ddp_spawn.",
                          workers.size, layout->ranks_per_task);
    for (int32_t index = 1; index < workers.size; index++)
        if (workers.list[index].process == 0)
            return levin_fail(error, LEVIN_ABORTED,
                              "rank %d was lost in an earlier call. Run the program again.",
                              placement_rank(layout, index));
    return LEVIN_OK;
}

levin_status workers_start(const placement *layout, double timeout, levin_error *error)
{
    workers.timeout = timeout;
    if (workers.parent == getpid())
        return check_workers(layout, error);
    command worker_command = {.layout = layout};
    levin_status status = prepare(&worker_command, error);
    if (status == LEVIN_OK && atexit(wait_for_workers_at_exit) != 0)
        status = out_of_memory(error);
    if (status == LEVIN_OK) {
        memset(workers.list, 0, sizeof workers.list);
        workers.parent = getpid();
        workers.size = layout->ranks_per_task;
        status = start_from_persistent_thread(&worker_command, error);
    }
    buffer_free(&worker_command.words);
    free(worker_command.arguments);
    free(worker_command.variables);
    return status;
}

pid_t workers_pid(int32_t index)
{
    return workers.list[index].process;
}

/* A generation number, with a descriptor attached. */
typedef struct descriptor_message {
    uint64_t generation;
    struct iovec body;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header;
} descriptor_message;

static struct msghdr *prepare_message(descriptor_message *self)
{
    self->body = (struct iovec){&self->generation, sizeof self->generation};
    self->header = (struct msghdr){.msg_iov = &self->body,
                                   .msg_iovlen = 1,
                                   .msg_control = self->control,
                                   .msg_controllen = sizeof self->control};
    return &self->header;
}

void workers_send_connection(int32_t index, uint64_t generation, int connection)
{
    descriptor_message packet = {.generation = generation};
    struct cmsghdr *rights = CMSG_FIRSTHDR(prepare_message(&packet));
    rights->cmsg_len = CMSG_LEN(sizeof connection);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &connection, sizeof connection);
    /* If the worker has died, this closes the connection, which the coordinator reports. */
    (void)sendmsg(workers.list[index].socket, &packet.header, MSG_NOSIGNAL | MSG_DONTWAIT);
    close(connection);
}

/* Waits for a message between parent and worker, and reads its generation. Returns 0 when `waited`
 * reaches `seconds`, and -1 if the other end has gone. */
static int receive_generation(int socket, int flags, stopwatch *waited, double seconds,
                              uint64_t *generation)
{
    for (;;) {
        const ssize_t count = recv(socket, generation, sizeof *generation, flags | MSG_DONTWAIT);
        if (count == sizeof *generation)
            return 1;
        if (count >= 0 || (errno != EAGAIN && errno != EINTR))
            return -1;
        if (stopwatch_read(waited) >= seconds)
            return 0;
        struct pollfd line = {socket, POLLIN, 0};
        (void)poll(&line, 1, 50);
    }
}

void workers_reap_stuck(uint64_t generation, double seconds)
{
    stopwatch waited = {0};
    pthread_mutex_lock(&workers.lock);
    for (int32_t index = 1; workers.parent == getpid() && index < workers.size; index++) {
        worker *each = &workers.list[index];
        uint64_t left = 0;
        while (each->process > 0 && left < generation)
            if (receive_generation(each->socket, 0, &waited, seconds, &left) <= 0)
                reap(each, &waited, seconds);
    }
    pthread_mutex_unlock(&workers.lock);
}

static int receive_descriptor(int socket)
{
    descriptor_message packet = {0};
    int connection = -1;
    if (recvmsg(socket, prepare_message(&packet), MSG_CMSG_CLOEXEC) > 0 &&
        packet.header.msg_controllen >= CMSG_LEN(sizeof connection))
        memcpy(&connection, CMSG_DATA(CMSG_FIRSTHDR(&packet.header)), sizeof connection);
    return connection;
}

levin_status worker_receive_connection(uint64_t generation, double timeout, int *connection,
                                       levin_error *error)
{
    const int socket = parent_info_get()->socket;
    /* The parent may itself spend the timeout looking for rank 0, and its message is better. */
    const double seconds = timeout + 5;
    stopwatch waited = {0};
    for (;;) {
        uint64_t offered = 0;
        const int found = receive_generation(socket, MSG_PEEK, &waited, seconds, &offered);
        if (found == 0)
            return levin_fail(error, LEVIN_TIMEOUT,
                              "the rank that started this one did not make the same call within "
                              "%g s (--timeout).",
                              timeout);
        if (found < 0)
            return levin_fail(error, LEVIN_ABORTED,
                              "the rank that started this one has ended without making this call.");
        if (offered > generation)
            return levin_fail(
                error, LEVIN_INVALID,
                "the rank that started this one refused this call's options or data.");
        *connection = receive_descriptor(socket);
        if (*connection < 0)
            return levin_fail(error, LEVIN_FAILED, "cannot take over a connection to rank 0.");
        if (offered == generation)
            return LEVIN_OK;
        close(*connection);
    }
}

void worker_report_exit(uint64_t generation, levin_status status)
{
    (void)send(parent_info_get()->socket, &generation, sizeof generation,
               MSG_NOSIGNAL | MSG_DONTWAIT);
    if (status == LEVIN_TIMEOUT)
        process_wake_parent();
}

#include "core/launch/spawn/workers.h"

#include "core/launch/rendezvous/rank_table.h"
#include "core/launch/signals.h"
#include "core/launch/spawn/parent.h"
#include "core/launch/spawn/process.h"
#include "sdk/support/clock.h"
#include "sdk/support/files.h"
#include "sdk/support/threads.h"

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

typedef struct child {
    pid_t process; /* 0 once it has been reaped. */
    int tether;
} child;

static struct {
    pthread_mutex_t lock; /* For reaping. */
    pid_t parent;         /* A forked copy of this process has no part in them. */
    child *children;      /* By index, so the first is not used. */
    int32_t size;
    double timeout;
    char folder[PATH_MAX];
} brood = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The children repeat the program's changes of folder, so they start where it did. */
__attribute__((constructor)) static void note_starting_folder(void)
{
    if (!getcwd(brood.folder, sizeof brood.folder))
        brood.folder[0] = '\0';
}

/* All that a child needs between fork and exec, where it may not allocate. */
typedef struct command {
    const placement *placement;
    char program[PATH_MAX];
    buffer words;
    char **arguments, **variables;
    char rank[64], lineage[96];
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
    size_t count = 0;
    for (size_t at = 0; at < self->words.size; at += strlen(self->words.data + at) + 1)
        self->arguments[count++] = self->words.data + at;
    return LEVIN_OK;
}

static int starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static levin_status prepare(command *self, levin_error *error)
{
    /* By its own name, which is the one that ps shows, unless that file has been replaced. */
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
    *next++ = self->lineage;
    for (size_t i = 0; i < count; i++)
        if (!starts_with(environ[i], RANK_VARIABLE "=") &&
            !starts_with(environ[i], LINEAGE_VARIABLE "="))
            *next++ = environ[i];
    return LEVIN_OK;
}

static void become(const command *self, int tether)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* A Ctrl-C that came before the child has its handlers would kill it. */
    signals_hold();
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (nothing >= 0 && tether != STDIN_FILENO)
        dup2(nothing, STDIN_FILENO);
    (void)!chdir(brood.folder);
    if (fcntl(tether, F_SETFD, 0) == 0)
        execve(self->program, self->arguments, self->variables);
    _exit(127);
}

static levin_status start_children(command *self, levin_error *error)
{
    for (int32_t index = 1; index < brood.size; index++) {
        const int32_t rank = placement_rank(self->placement, index);
        int ends[2] = {-1, -1};
        pid_t process = -1;
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0) {
            (void)snprintf(self->rank, sizeof self->rank, RANK_VARIABLE "=%d", rank);
            (void)snprintf(self->lineage, sizeof self->lineage, LINEAGE_VARIABLE "=%d,%d,%d", index,
                           brood.parent, ends[1]);
            process = child_fork();
        }
        if (process == 0)
            become(self, ends[1]);
        const int cause = errno;
        close(ends[1]);
        if (process < 0) {
            close(ends[0]);
            return levin_fail(error, LEVIN_FAILED, "cannot start rank %d: %s.", rank,
                              strerror(cause));
        }
        brood.children[index] = (child){process, ends[0]};
    }
    return LEVIN_OK;
}

/* Children die with the thread that started them, so this one stays until the process ends. */
static void *foster(void *context)
{
    command *self = context;
    self->status = start_children(self, self->error);
    sem_post(&self->finished);
    for (;;)
        pause();
    return NULL;
}

static levin_status start_from_lasting_thread(command *self, levin_error *error)
{
    if (syscall(SYS_gettid) == getpid())
        return start_children(self, error);
    pthread_t thread;
    self->error = error;
    sem_init(&self->finished, 0, 0);
    LEVIN_TRY(thread_start_masked(&thread, foster, self, error));
    pthread_detach(thread);
    while (sem_wait(&self->finished) != 0)
        continue;
    return self->status;
}

static void reap(child *each, double deadline)
{
    child_reap(each->process, deadline);
    close(each->tether);
    each->process = 0;
}

static void dismiss_at_exit(void)
{
    if (brood.parent != getpid())
        return;
    pthread_mutex_lock(&brood.lock);
    /* Any that waits for another call learns that there will be none. */
    for (int32_t index = 1; index < brood.size; index++)
        if (brood.children[index].process > 0)
            shutdown(brood.children[index].tether, SHUT_WR);
    const double deadline = clock_seconds() + brood.timeout;
    for (int32_t index = 1; index < brood.size; index++)
        if (brood.children[index].process > 0)
            reap(&brood.children[index], deadline);
    free(brood.children);
    brood.children = NULL;
    brood.size = 0;
    pthread_mutex_unlock(&brood.lock);
}

static levin_status check_children(const placement *shape, levin_error *error)
{
    if (brood.size != shape->ranks_per_task)
        return levin_fail(error, LEVIN_INVALID,
                          "this program already runs as %d ranks, so a later call cannot have %d. "
                          "Keep --devices the same, or use ddp_spawn.",
                          brood.size, shape->ranks_per_task);
    for (int32_t index = 1; index < brood.size; index++)
        if (brood.children[index].process == 0)
            return levin_fail(error, LEVIN_ABORTED,
                              "rank %d was lost in an earlier call. Run the program again.",
                              placement_rank(shape, index));
    return LEVIN_OK;
}

levin_status brood_gather(const placement *shape, double timeout, levin_error *error)
{
    brood.timeout = timeout;
    if (brood.parent == getpid())
        return check_children(shape, error);
    command again = {.placement = shape};
    levin_status status = prepare(&again, error);
    if (status == LEVIN_OK) {
        brood.children = calloc((size_t)shape->ranks_per_task, sizeof *brood.children);
        if (!brood.children || atexit(dismiss_at_exit) != 0)
            status = out_of_memory(error);
    }
    if (status == LEVIN_OK) {
        brood.parent = getpid();
        brood.size = shape->ranks_per_task;
        status = start_from_lasting_thread(&again, error);
    }
    buffer_free(&again.words);
    free(again.arguments);
    free(again.variables);
    return status;
}

pid_t brood_process(int32_t index)
{
    return brood.children[index].process;
}

/* A call's number, with a descriptor attached. */
typedef struct invitation {
    uint64_t call;
    struct iovec body;
    _Alignas(struct cmsghdr) char attachment[CMSG_SPACE(sizeof(int))];
    struct msghdr envelope;
} invitation;

static struct msghdr *address_invitation(invitation *self)
{
    self->body = (struct iovec){&self->call, sizeof self->call};
    self->envelope = (struct msghdr){.msg_iov = &self->body,
                                     .msg_iovlen = 1,
                                     .msg_control = self->attachment,
                                     .msg_controllen = sizeof self->attachment};
    return &self->envelope;
}

void brood_invite(int32_t index, uint64_t call, int socket)
{
    invitation letter = {.call = call};
    struct cmsghdr *rights = CMSG_FIRSTHDR(address_invitation(&letter));
    rights->cmsg_len = CMSG_LEN(sizeof socket);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &socket, sizeof socket);
    /* If the child has gone, the connection closes with this copy, and the hub reports that. */
    (void)sendmsg(brood.children[index].tether, &letter.envelope, MSG_NOSIGNAL | MSG_DONTWAIT);
    close(socket);
}

/* Waits for a message on a tether, and reads its number. Returns 0 at the deadline, and -1 if the
 * other end has gone. */
static int next_call(int tether, int flags, double deadline, uint64_t *call)
{
    for (;;) {
        const ssize_t count = recv(tether, call, sizeof *call, flags | MSG_DONTWAIT);
        if (count == sizeof *call)
            return 1;
        if (count >= 0 || (errno != EAGAIN && errno != EINTR))
            return -1;
        if (clock_seconds() >= deadline)
            return 0;
        struct pollfd line = {tether, POLLIN, 0};
        (void)poll(&line, 1, 50);
    }
}

void brood_recall(uint64_t call, double deadline)
{
    pthread_mutex_lock(&brood.lock);
    for (int32_t index = 1; brood.parent == getpid() && index < brood.size; index++) {
        child *each = &brood.children[index];
        uint64_t left = 0;
        while (each->process > 0 && left < call)
            if (next_call(each->tether, 0, deadline, &left) <= 0)
                reap(each, deadline);
    }
    pthread_mutex_unlock(&brood.lock);
}

static int accept_invitation(int tether)
{
    invitation letter = {0};
    int socket = -1;
    if (recvmsg(tether, address_invitation(&letter), MSG_CMSG_CLOEXEC) > 0 &&
        letter.envelope.msg_controllen >= CMSG_LEN(sizeof socket))
        memcpy(&socket, CMSG_DATA(CMSG_FIRSTHDR(&letter.envelope)), sizeof socket);
    return socket;
}

levin_status brood_await_invitation(uint64_t call, double timeout, int *socket, levin_error *error)
{
    const int tether = lineage_of_process()->tether;
    /* The parent may itself spend the timeout looking for rank 0, and has more to say about it. */
    const double deadline = clock_seconds() + timeout + 5;
    for (;;) {
        uint64_t offered = 0;
        const int found = next_call(tether, MSG_PEEK, deadline, &offered);
        if (found == 0)
            return levin_fail(error, LEVIN_TIMEOUT,
                              "the rank that started this one did not make the same call within "
                              "%g s (--timeout).",
                              timeout);
        if (found < 0)
            return levin_fail(error, LEVIN_ABORTED,
                              "the rank that started this one has ended without making this call.");
        if (offered > call)
            return levin_fail(
                error, LEVIN_INVALID,
                "the rank that started this one refused this call's options or data.");
        *socket = accept_invitation(tether);
        if (*socket < 0)
            return levin_fail(error, LEVIN_FAILED, "cannot take over a connection to rank 0.");
        if (offered == call)
            return LEVIN_OK;
        close(*socket);
    }
}

void brood_report_back(uint64_t call, levin_status status)
{
    (void)send(lineage_of_process()->tether, &call, sizeof call, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (status == LEVIN_TIMEOUT)
        child_wake_parent();
}

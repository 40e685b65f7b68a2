#include "plugins/accelerators/cpu/workers.h"

#include "sdk/support/clock.h"
#include "sdk/support/integers.h"
#include "sdk/support/threads.h"

#include <sched.h>
#include <semaphore.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

/* In nanoseconds. */
enum {
    /* A wait that outlasts the first gets more care, and one that outlasts both ends in sleep. */
    SHORT_WAIT = 10000,
    LONG_WAIT = 500000,
    /* How much of the time saved earlier may offset a wait, and how much a new trial may lose. */
    MAX_CREDIT = 20000000,
    TRIAL_CREDIT = 1000000,
    MAX_BACKOFF = 1000000000
};

/* A net loss is followed by this many times as long without workers, which bounds its share. */
enum { BACKOFF_FACTOR = 16 };

/* A worker's state. Whoever moves it on from POSTED runs the task. */
enum { IDLE, POSTED, RUNNING, STOPPING };

/* Lets one thread sleep until another has changed a worker's state. */
typedef struct sleeper {
    atomic_int asleep;
    sem_t semaphore;
} sleeper;

typedef struct worker {
    alignas(64) atomic_int state;
    int task, started;
    team_function function;
    const void *context;
    pthread_t thread;
    sleeper itself, caller;
} worker;

struct worker_team {
    int count, started;
    int64_t credit;      /* Nanoseconds that the workers saved, less those spent waiting. */
    int64_t alone_until; /* The end of the latest backoff. */
    worker workers[];    /* The first stands for the caller, and has no thread. */
};

static void wake(sleeper *other)
{
    if (atomic_load(&other->asleep) && atomic_exchange(&other->asleep, 0))
        sem_post(&other->semaphore);
}

/* Returns whether the worker left `state` in time. */
static int poll_while(const worker *subject, int state, int64_t nanoseconds, int yields)
{
    for (int64_t deadline = 0; atomic_load(&subject->state) == state;) {
        const int64_t now = clock_nanoseconds();
        deadline = deadline ? deadline : now + nanoseconds;
        if (now > deadline)
            return 0;
        if (yields)
            sched_yield();
    }
    return 1;
}

static void sleep_while(const worker *subject, int state, sleeper *self)
{
    while (atomic_load(&subject->state) == state) {
        /* Either this thread sees the new state, or its writer sees the flag. */
        atomic_store(&self->asleep, 1);
        if (atomic_load(&subject->state) == state)
            sem_wait(&self->semaphore);
        atomic_store(&self->asleep, 0);
    }
}

static int64_t processor_nanoseconds(pthread_t thread)
{
    clockid_t clock;
    struct timespec used = {0};
    if (pthread_getcpuclockid(thread, &clock) == 0)
        clock_gettime(clock, &used);
    return (int64_t)used.tv_sec * 1000000000 + used.tv_nsec;
}

/* Waits for a worker's task. Returns the nanoseconds of a long wait for which the worker had a
 * core: those are an uneven share of the work, and no loss. */
static int64_t join_task(worker *other)
{
    if (poll_while(other, RUNNING, SHORT_WAIT, 0))
        return 0;
    const int64_t before = processor_nanoseconds(other->thread);
    if (!poll_while(other, RUNNING, LONG_WAIT, 0))
        sleep_while(other, RUNNING, &other->caller);
    return processor_nanoseconds(other->thread) - before;
}

static int claim(worker *self, int next_state)
{
    int expected = POSTED;
    return atomic_load(&self->state) == POSTED &&
           atomic_compare_exchange_strong(&self->state, &expected, next_state);
}

static void *worker_main(void *argument)
{
    worker *self = argument;
    while (atomic_load(&self->state) != STOPPING) {
        if (claim(self, RUNNING)) {
            self->function(self->context, self->task);
            atomic_store(&self->state, IDLE);
            wake(&self->caller);
        }
        if (!poll_while(self, IDLE, SHORT_WAIT, 0) && !poll_while(self, IDLE, LONG_WAIT, 1))
            sleep_while(self, IDLE, &self->itself);
    }
    return NULL;
}

worker_team *team_create(int tasks)
{
    const size_t bytes = sizeof(worker_team) + (size_t)tasks * sizeof(worker);
    worker_team *team = aligned_alloc(alignof(worker_team), bytes);
    if (!team)
        return NULL;
    memset(team, 0, bytes);
    team->count = tasks;
    for (int task = 1; task < tasks; task++) {
        team->workers[task].task = task;
        sem_init(&team->workers[task].itself.semaphore, 0, 0);
        sem_init(&team->workers[task].caller.semaphore, 0, 0);
    }
    return team;
}

/* The tasks of a worker that cannot start fall to the caller. */
static void team_start(worker_team *team)
{
    levin_error ignored;
    for (worker *each = team->workers + 1; each < team->workers + team->count; each++)
        each->started = thread_start_masked(&each->thread, worker_main, each, &ignored) == LEVIN_OK;
    team->started = 1;
    team->credit = MAX_CREDIT;
}

/* Returns how many of the tasks the caller ran. */
static int run_unclaimed(worker_team *team, int tasks, team_function function, const void *context)
{
    function(context, 0);
    int done = 1;
    for (int task = 1; task < tasks; task++) {
        if (claim(&team->workers[task], IDLE)) {
            function(context, task);
            done++;
        }
    }
    return done;
}

void team_run(worker_team *team, int tasks, team_function function, const void *context)
{
    if (!team->started)
        team_start(team);
    const int64_t began = clock_nanoseconds();
    if (began < team->alone_until) {
        for (int task = 0; task < tasks; task++)
            function(context, task);
        return;
    }
    worker *const first = team->workers + 1, *const end = team->workers + tasks;
    for (worker *each = first; each < end; each++) {
        each->function = function;
        each->context = context;
        atomic_store_explicit(&each->state, POSTED, memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst);
    for (worker *each = first; each < end; each++)
        wake(&each->itself);

    const int64_t posted = clock_nanoseconds();
    const int done = run_unclaimed(team, tasks, function, context);
    int64_t serial_estimate = (clock_nanoseconds() - posted) * tasks / done;
    for (worker *each = first; each < end; each++)
        serial_estimate += join_task(each);

    const int64_t ended = clock_nanoseconds();
    team->credit = min_i64(team->credit + serial_estimate - (ended - began), MAX_CREDIT);
    if (team->credit < 0) {
        const int64_t lost = TRIAL_CREDIT - team->credit;
        team->alone_until = ended + min_i64(lost * BACKOFF_FACTOR, MAX_BACKOFF);
        team->credit = TRIAL_CREDIT;
    }
}

void team_stop(worker_team *team)
{
    if (!team || !team->started)
        return;
    for (worker *each = team->workers + 1; each < team->workers + team->count; each++) {
        atomic_store(&each->state, STOPPING);
        wake(&each->itself);
        if (each->started)
            pthread_join(each->thread, NULL);
        atomic_store(&each->state, IDLE);
    }
    team->started = 0;
}

void team_destroy(worker_team *team)
{
    team_stop(team);
    for (int task = 1; team && task < team->count; task++) {
        sem_destroy(&team->workers[task].itself.semaphore);
        sem_destroy(&team->workers[task].caller.semaphore);
    }
    free(team);
}

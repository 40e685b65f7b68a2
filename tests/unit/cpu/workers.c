/* The team of worker threads behind the cpu accelerator's parallel loops. */
#include "plugins/accelerators/cpu/workers.h"

#include "sdk/support/clock.h"

#include <criterion/criterion.h>
#include <levin/random.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TASKS = 5 };
static worker_team *team;
static int runs[TASKS];

static void create(void)
{
    team = team_create(TASKS);
    cr_assert_not_null(team);
}

static void destroy(void)
{
    team_destroy(team);
}

TestSuite(cpu_workers, .init = create, .fini = destroy, .timeout = 120);

/* A rare task stalls for longer than the others poll, as if it had lost its core. */
static void count_run(const void *round, int task)
{
    if (levin_random(*(const uint64_t *)round, (uint64_t)task) % 2000 == 0)
        clock_sleep(0.001);
    runs[task]++;
}

Test(cpu_workers, every_task_runs_once_through_stalls_pauses_and_restarts)
{
    int expected[TASKS] = {0}, wrong = 0;
    for (uint64_t round = 0; round < 20000; round++) {
        const int tasks = 1 + (int)(levin_random(1, round) % TASKS);
        team_run(team, tasks, count_run, &round);
        for (int task = 0; task < TASKS; task++)
            wrong += runs[task] != (expected[task] += task < tasks);
        if (round % 1000 == 0)
            clock_sleep(0.002);
        if (round % 7000 == 0)
            team_stop(team);
    }
    cr_assert_eq(wrong, 0);
}

static atomic_int arrived;

static void meet_the_others(const void *context, int task)
{
    (void)context, (void)task;
    for (arrived++; arrived < TASKS;)
        clock_sleep(0.001);
}

Test(cpu_workers, tasks_run_at_the_same_time)
{
    team_run(team, TASKS, meet_the_others, NULL);
    cr_assert_eq(arrived, TASKS);
}

Test(cpu_workers, the_caller_does_not_wait_for_workers_that_never_get_a_core)
{
    const uint64_t round = 0;
    team_run(team, TASKS, count_run, &round);
    /* The child has the team, but none of its threads. */
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        team_run(team, TASKS, count_run, &round);
        _exit(runs[0] == 2 && runs[TASKS - 1] == 2 ? 0 : 1);
    }
    int status = -1;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
}

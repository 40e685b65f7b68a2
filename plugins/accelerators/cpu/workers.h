/* Worker threads for fork-join loops, which stay efficient when other programs want the cores.
 *
 * The caller posts task i to worker i, and runs task 0. It then takes back every task that no
 * worker has started, so it never waits for a thread to be scheduled. An idle worker yields its
 * core while it polls, so it is usually descheduled between tasks, and soon sleeps. If the caller
 * still loses more time by waiting than the workers save it, it runs all tasks itself for a while.
 * None of this changes a result, since a task does the same on any thread. */
#ifndef LEVIN_CPU_WORKERS_H
#define LEVIN_CPU_WORKERS_H

typedef struct worker_team worker_team;
typedef void (*team_function)(const void *context, int task);

/* A team for up to `tasks` tasks at once, whose threads start on first use. NULL without memory. */
worker_team *team_create(int tasks);
/* Runs every task, and returns when all are done. */
void team_run(worker_team *team, int tasks, team_function function, const void *context);
/* Ends the threads, which would not exist in a forked child, until the next run. Ignores NULL. */
void team_stop(worker_team *team);
/* Ignores NULL. */
void team_destroy(worker_team *team);

#endif

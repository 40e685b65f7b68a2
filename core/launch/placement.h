/* Maps a launcher's task, --devices and --num-nodes to ranks, devices and thread counts.
 *
 * A task that is alone on its node starts --devices ranks. Where the launcher put several tasks on
 * a node, each is one rank, and the options are only checked against it. Nothing here starts or
 * contacts a process. */
#ifndef LEVIN_CORE_PLACEMENT_H
#define LEVIN_CORE_PLACEMENT_H

#include <levin/environment.h>
#include <levin/strategy.h>

enum { MAX_RANKS_PER_TASK = 1024 };

typedef struct placement_request {
    int32_t launch;             /* LEVIN_LAUNCH_*. */
    const char *environment;    /* The plugin's name, for messages. */
    const levin_value *devices; /* A list: one item is a count, unless a comma follows it. */
    const levin_value *nodes, *threads;
    int32_t visible_devices;  /* 0 if there are as many as are asked for, as on the CPU. */
    int32_t fallback_devices; /* Ranks to start if nothing else says. */
} placement_request;

typedef struct placement {
    placement_request request;
    levin_task task;
    int32_t world_size;
    int32_t node_count; /* 0 if unknown. */
    /* This process is the job's only task, and no worker: it may open the data and check the
     * options before any other rank exists. */
    int32_t standalone;
    int32_t ranks_per_task;
    int32_t index; /* This process's number within its task. */
} placement;

levin_status placement_resolve(const levin_task *task, const placement_request *request,
                               placement *out, levin_error *error);
/* Fills the fields from `rank` to `crowded` for the task's rank of that index. */
void placement_fill_run(const placement *self, int32_t index, levin_run *run);
/* The rank in the job of the task's rank of that index. */
static inline int32_t placement_rank(const placement *self, int32_t index)
{
    return self->task.rank * self->ranks_per_task + index;
}
/* Sets `device` for the run's local rank. */
void placement_choose_device(const placement *self, levin_run *run);
/* Sets `threads` and `crowded`, given how many ranks run on the cores that this one may use, and
 * how many draw on its CPU quota. */
void placement_assign_threads(const placement *self, int32_t on_cores, int32_t on_quota,
                              levin_run *run);

#endif

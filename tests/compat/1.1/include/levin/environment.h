/* An environment answers: did a launcher start this process, which task of how many is it, and
 * where do the tasks meet? It reads variables and files, and opens no socket. */
#ifndef LEVIN_ENVIRONMENT_H
#define LEVIN_ENVIRONMENT_H

#include <levin/plugin.h>

LEVIN_BEGIN_DECLS

/* Arrives zeroed but for its size. Strings belong to the plugin and live as long as it does. */
typedef struct levin_task {
    uint32_t struct_size;
    int32_t launched; /* A launcher started the tasks, even if there is only one. */
    int32_t rank, size;
    int32_t local_rank, local_size; /* Among this node's tasks; a size of 0 means unknown. */
    int32_t node_rank, node_count;  /* A count of 0 means unknown. */
    int32_t default_devices; /* Ranks that a lone task starts by default; -1 for all GPUs; or 0. */
    int32_t main_port;
    const char *main_address;
    const char *store;    /* The store plugin through which the tasks meet. */
    int32_t store_served; /* The launcher already serves that store. */
    int32_t has_mpi;      /* The tasks can start MPI. */
    const char *strategy; /* What --strategy=auto should mean here, or NULL. */
    const char *job;      /* The same in all tasks and after a restart, and in no other job. */
    int32_t restarted;    /* How often this job ran before, or just 1: it continues its own run. */
    const char *reason;   /* Why this is the environment: "SLURM_JOB_ID is set". */
    int32_t is_one_rank;  /* --devices was spent on starting the tasks, so each is one rank. */
    int32_t threads;      /* The CPUs reserved for each rank, or 0 if it shares what it finds. */
    /* Since 1.1. */
    int32_t cpus;         /* The CPUs reserved for all of this task's ranks together, or 0. */
    int32_t serves_store; /* This task serves the store for task 0, which has `store_served`. */
} levin_task;

typedef struct levin_environment {
    uint32_t struct_size;
    /* Whether this launcher's marks are present. */
    int32_t (*detect)(void *self);
    /* Describes this task. A malformed or contradictory variable is an error that names it. */
    levin_status (*describe)(void *self, levin_task *task, levin_error *error);
    /* Optional. A signal stopped the run and its checkpoint is complete: the moment to requeue.
     * Called once, on rank 0. May block. */
    levin_status (*stopped)(void *self, int32_t signal, levin_error *error);
} levin_environment;

LEVIN_END_DECLS
#endif

#ifndef LEVIN_SLURM_REQUEUE_H
#define LEVIN_SLURM_REQUEUE_H

#include <levin/types.h>

/* Runs `scontrol requeue JOB`, without a shell, and waits up to `seconds` for it. */
levin_status requeue(const char *job, double seconds, levin_error *error);

#endif

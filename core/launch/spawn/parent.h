/* What a worker process inherits from the task that started it. */
#ifndef LEVIN_CORE_PARENT_H
#define LEVIN_CORE_PARENT_H

#include <stdint.h>
#include <sys/types.h>

#define RANK_VARIABLE "LEVIN_RANK"
#define PARENT_VARIABLE "LEVIN_PARENT" /* INDEX,PID,SOCKET */

typedef struct parent_info {
    int32_t index; /* This rank's number within its task; 0 if this process is no worker. */
    int socket;    /* Connected to the parent for the life of the process. */
} parent_info;

const parent_info *parent_info_get(void);

#endif

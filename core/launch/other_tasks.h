/* Keeps a launch of several tasks from ending as several lone runs, each of which would train on
 * all the data and exit with status 0. */
#ifndef LEVIN_CORE_OTHER_TASKS_H
#define LEVIN_CORE_OTHER_TASKS_H

#include "core/launch/placement.h"

/* Fails if the environment found no other task, but a launcher's variable shows that there are. */
levin_status other_tasks_check(const placement *layout, levin_error *error);

#endif

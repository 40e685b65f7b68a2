/* Reads a launcher's variables, with errors that name them. An empty variable counts as unset. */
#ifndef LEVIN_COMMON_VARIABLES_H
#define LEVIN_COMMON_VARIABLES_H

#include "sdk/support/buffer.h"

#include <levin/environment.h>

/* NULL if it is unset. */
const char *variable_text(const char *name);
/* The first of the two names that is set; the second if neither is. */
const char *variable_either(const char *preferred, const char *other);
/* Fails if it is unset. `because` is the variable that calls for it. */
levin_status variable_require(const char *name, const char *because, levin_error *error);

/* A whole number of at least `least`. These leave `*value` alone if the variable is unset. */
levin_status variable_int64(const char *name, int64_t least, int64_t *value, levin_error *error);
levin_status variable_number(const char *name, int32_t least, int32_t *value, levin_error *error);
levin_status variable_port(const char *name, int32_t *port, levin_error *error);
/* An index and the count that it must be below, either of which may be unset. */
levin_status variable_index_and_count(const char *index_name, const char *count_name,
                                      int32_t *index, int32_t *count, levin_error *error);
/* Fails if the first variable's number is above the second's. */
levin_status variable_at_most(const char *name, const char *limit_name, levin_error *error);
/* Appends the text of the file that a variable names, which must be set. */
levin_status variable_file(const char *name, buffer *text, levin_error *error);

/* Sets the main address and port to MASTER_ADDR and MASTER_PORT, each if it is set. */
levin_status task_read_master(levin_task *task, levin_error *error);
/* Reads RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE, and MASTER_* as above. */
levin_status task_read_torch_variables(levin_task *task, levin_error *error);

/* Whether RANK and WORLD_SIZE are set, as for torch.distributed's env:// method. */
int task_is_started_by_hand(void);
/* Describes such a task. */
levin_status task_read_by_hand(levin_task *task, levin_error *error);
/* Fails if there are several tasks, and MASTER_ADDR or MASTER_PORT is not set. */
levin_status task_require_master(const levin_task *task, const char *because, levin_error *error);

/* Whether the launcher's names for a host agree. One of the two may lack its domain. */
int is_same_host(const char *a, const char *b);
/* Lets the first task on the main host serve the store, since task 0 may run elsewhere. */
void task_assign_store(levin_task *task, int is_on_main_host);

#endif

/* The command lines of this process, and of the task that srun started. */
#ifndef LEVIN_SLURM_COMMAND_H
#define LEVIN_SLURM_COMMAND_H

#include "sdk/support/buffer.h"

/* Appends this process's command, with a blank before each word, quoted for a shell. */
levin_status command_quote(buffer *line, levin_error *error);

/* `srun --pty` gives task 0 a terminal, and the other tasks an empty input. */
typedef enum task_terminal {
    NO_TERMINAL,      /* Or srun started this very process, so every task runs it. */
    TERMINAL_SHELL,   /* The task is a shell that reads commands. The others have exited. */
    TERMINAL_PROGRAM, /* It is some other program, which may or may not run Levin in each task. */
} task_terminal;

task_terminal command_find_terminal(void);

#endif

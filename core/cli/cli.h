/* The parts of the `levin` command. Each subcommand returns the exit status. */
#ifndef LEVIN_CLI_H
#define LEVIN_CLI_H

#include <levin/trainer.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_WRONG = 2 };

/* The command line after the subcommand, with the command's own switches taken out. */
typedef struct invocation {
    int count;
    char **words;
    int json, help, version, print_config;
} invocation;

int list_runs(const invocation *given);
int new_plugin(const invocation *given);
int check_plugin(const invocation *given);

/* Prints "levin: MESSAGE" unless the status is LEVIN_OK, and returns the exit status for it. */
int report_status(levin_status status, const levin_error *error);
/* These turn what --json would print into a few lines for people. */
void report_outcome(const char *json);
void report_plan(const char *json);
void report_plugins(const char *json);

#endif

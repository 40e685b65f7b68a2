/* Checks one operation against the reference: on each instruction set that this machine has, with
 * one thread and three, overwriting and accumulating, and after a run full of NaN. */
#ifndef LEVIN_TESTS_CPU_TRIAL_H
#define LEVIN_TESTS_CPU_TRIAL_H

#include "tests/unit/cpu/harness.h"

/* Inputs are drawn from [-range, range). */
void trial_run(levin_op op, float range);

/* Calls `check` with the plugin open in each of those ways. */
void on_each_path(void (*check)(harness *cpu, void *context), void *context);

#define EXPECT_OK(cpu, call) cr_assert_eq(call, LEVIN_OK, "%s", (cpu)->error.message)

#endif

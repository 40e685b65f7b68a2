/* Runs one instruction outside any graph, as `Runner.execute` of tests/support/runner.py asks. */
#ifndef LEVIN_TESTS_OPS_INSTRUCTION_H
#define LEVIN_TESTS_OPS_INSTRUCTION_H

#include <jansson.h>
#include <levin/accelerator.h>

/* The request's views point into `memory`, which is the device's. */
levin_status run_instruction(const levin_device *device, const json_t *request, char *memory,
                             levin_error *error);

#endif

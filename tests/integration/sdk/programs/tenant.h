#ifndef LEVIN_TESTS_TENANT_H
#define LEVIN_TESTS_TENANT_H

#include <levin/callback.h>
#include <levin/trainer.h>

/* Prints the process's settings and resources as a JSON object, without the closing brace. */
void print_state(void);

#endif

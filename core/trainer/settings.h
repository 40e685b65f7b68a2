/* The core's own options, and what each option is for. */
#ifndef LEVIN_CORE_SETTINGS_H
#define LEVIN_CORE_SETTINGS_H

#include "core/config/options.h"

/* Reads --config, declares the core's options and expands their shorthands. */
levin_status settings_declare(options *set, int verbose, levin_error *error);

enum {
    SETTING_OF_MODEL = 1,    /* A checkpoint supplies it to every command. */
    SETTING_OF_TRAINING = 2, /* A checkpoint supplies it to a resumed run. */
    SETTING_IS_PATH = 4,
    SETTING_MAY_DIFFER = 8 /* Between the ranks of one job. */
};

uint32_t setting_role(const char *name);

/* Writes the options as a --config that repeats the run. */
levin_status settings_write(const options *set, const levin_sink *sink, levin_error *error);

/* An option that is a count or, with a decimal point, a share of `whole` that is at least 1.
 * Without a value it is `whole`. */
levin_status settings_portion(const options *set, const char *name, int64_t whole, int64_t *portion,
                              levin_error *error);

/* Whether --fast-dev-run is on, as its number of batches. */
int64_t settings_dev_batches(const options *set);

#endif

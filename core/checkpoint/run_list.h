/* Describes the runs of a root folder, for `levin runs`. It writes nothing, and a part of a run
 * that cannot be read is null, so that one damaged run does not hide the others. */
#ifndef LEVIN_CORE_RUN_LIST_H
#define LEVIN_CORE_RUN_LIST_H

#include "core/config/config.h"

#include <jansson.h>

/* The runs of `config->name`, or else of every name. docs/reference/commands.md has the keys. */
levin_status run_list(const run_config *config, json_t **runs, levin_error *error);

#endif

/* Translates LightningCLI's configuration into Levin's options.
 *
 * The input is a --config file flattened to keys such as callbacks[0].init-args.patience. A file is
 * LightningCLI's if it has a key or a class that only Lightning has. Its values then have
 * Lightning's meanings, so it counts batches where Levin counts steps. Any other file passes
 * through unchanged. The knowledge of Lightning and PyTorch is in lightning_table.c. */
#ifndef LEVIN_CORE_LIGHTNING_H
#define LEVIN_CORE_LIGHTNING_H

#include "core/config/options.h"

#include <stdbool.h>

/* Whether null is a value of this key, to be kept as the text "null", rather than its default. */
bool lightning_keeps_null(const char *key);

/* Rewrites `file` in place. `given` holds the command line, which wins over the file, and gets an
 * `options_refuse` for each setting that has no counterpart. */
levin_status lightning_translate(options *file, options *given, levin_error *error);

/* Refused settings are reported with the unknown options, once the plugins have declared theirs. If
 * `error` has ended the run before that, this puts them in front of it. */
void lightning_explain(const options *set, levin_error *error);

/* Replaces Lightning's spellings of some values, such as --precision=32-true, from any source. */
levin_status lightning_respell(options *set, levin_error *error);

#endif

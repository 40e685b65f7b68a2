/* The class of each sample of a data set, read without its inputs where the plugin allows that.
 *
 * The labels are the schema's target, if that is one class per sample; or else the first field of
 * one integer whose name is `y`, or ends in `label`, `labels`, `target` or `targets`. */
#ifndef LEVIN_CORE_LABELS_H
#define LEVIN_CORE_LABELS_H

#include "core/data/loader.h"

/* Whether the set has one class per sample. */
bool labels_exist(const levin_dataset *set);
/* Gives the label of each position of the subset, in memory that the caller frees. A label is
 * IGNORED_LABEL or not negative. `wanted_by` is the option to name if the set has none. */
levin_status labels_read(const subset *samples, const char *wanted_by, int32_t **labels,
                         levin_error *error);

#endif

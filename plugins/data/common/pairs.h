/* A set of samples made of an array of inputs and one of targets. */
#ifndef LEVIN_DATA_PAIRS_H
#define LEVIN_DATA_PAIRS_H

#include "plugins/data/common/array.h"

#define PAIRS_CLASSES_OPTION                                                                       \
    {                                                                                              \
        "classes", LEVIN_OPTION_INTEGER, NULL,                                                     \
            "The number of classes; by default the largest training label plus one",               \
            "[1,16777216]"                                                                         \
    }

/* Derives the schema and checks every value. `targets` may be NULL. Both arrays are copied, but
 * not their data. */
levin_status pairs_open(source *owner, const levin_data_request *request, const array *inputs,
                        const array *targets, levin_dataset *dataset, levin_error *error);
/* Fits the slot of levin_data. */
levin_status pairs_fill(void *self, void *handle, const levin_batch *batch, levin_error *error);

#endif

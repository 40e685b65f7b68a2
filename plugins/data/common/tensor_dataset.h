/* A data set of an input array and a target array, like PyTorch's TensorDataset. Opening it infers
 * the schema from their types and shapes: integer targets are class labels, floats are regression
 * targets unless --data.classes is given, and uint8 inputs are scaled to [0,1]. */
#ifndef LEVIN_DATA_TENSOR_DATASET_H
#define LEVIN_DATA_TENSOR_DATASET_H

#include "plugins/data/common/array.h"

#define CLASSES_OPTION                                                                             \
    {                                                                                              \
        "classes", LEVIN_OPTION_INTEGER, NULL,                                                     \
            "The number of classes; by default the largest training label plus one",               \
            "[1,16777216]"                                                                         \
    }

/* Derives the schema and checks every value. `targets` may be NULL. Both arrays are copied, but
 * not their data. */
levin_status tensor_dataset_open(data_source *source, const levin_data_request *request,
                                 const array *inputs, const array *targets, levin_dataset *dataset,
                                 levin_error *error);
/* Implements levin_data.fill. */
levin_status tensor_dataset_fill(void *self, void *handle, const levin_batch *batch,
                                 levin_error *error);

#endif

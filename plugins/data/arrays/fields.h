/* Turns one split of an archive into named fields, for a model that takes them. */
#ifndef LEVIN_DATA_ARRAYS_FIELDS_H
#define LEVIN_DATA_ARRAYS_FIELDS_H

#include "plugins/data/arrays/archive.h"

#define FIELDS_MAX_ARRAYS 256

/* Opens a field_dataset. The arrays with the roles of input and target come first. An array that
 * cannot be a field, such as one of strings, is left out with a warning. */
levin_status fields_open(data_source *source, const archive *file,
                         const levin_data_request *request, levin_dataset *dataset,
                         levin_error *error);

#endif

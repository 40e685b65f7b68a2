/* NumPy's .npy format, alone or as a member of an .npz archive. */
#ifndef LEVIN_DATA_NPY_H
#define LEVIN_DATA_NPY_H

#include "plugins/data/common/array.h"

#define NPY_MAGIC "\x93NUMPY"
#define NPY_MAX_HEADER 10000 /* NumPy's own limit. */

typedef struct npy_layout {
    uint64_t header_size; /* Bytes before the data. */
    int column_major;
} npy_layout;

/* Reads the header into an array whose path and name are set. */
levin_status npy_read_header(const byte_reader *reader, array *values, npy_layout *layout,
                             levin_error *error);

#endif

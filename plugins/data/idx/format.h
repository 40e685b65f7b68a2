/* One IDX file, plain or gzipped: two zero bytes, a type, a rank, the lengths, then the values,
 * all big-endian. */
#ifndef LEVIN_DATA_IDX_FORMAT_H
#define LEVIN_DATA_IDX_FORMAT_H

#include "plugins/data/common/array.h"

/* Whether a file's first four bytes could start an uncompressed one. */
int idx_has_magic(const uint8_t start[4]);
/* Fills in an array whose path and name are set. */
levin_status idx_read(data_source *source, array *values, levin_error *error);

#endif

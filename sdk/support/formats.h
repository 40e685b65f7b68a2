/* Names the common binary formats that Levin does not read, for error messages. */
#ifndef LEVIN_SUPPORT_FORMATS_H
#define LEVIN_SUPPORT_FORMATS_H

#include <levin/types.h>

/* Fails with LEVIN_INVALID, the format and a remedy if a regular file starts with the magic number
 * of such a format. Any other path passes, also one that cannot be read. */
levin_status format_refuse_foreign(const char *path, levin_error *error);

#endif

/* Reads small files whose size is not known beforehand, such as those in /proc. */
#ifndef LEVIN_SUPPORT_DRAIN_H
#define LEVIN_SUPPORT_DRAIN_H

#include <levin/types.h>

/* Writes all of a file to `sink`. Fails beyond 64 MiB, and never waits for a pipe or a device. */
levin_status file_drain(const char *path, const levin_sink *sink, levin_error *error);

#endif

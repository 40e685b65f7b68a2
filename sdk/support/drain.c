#include "sdk/support/drain.h"

#include "sdk/support/files.h"

#include <fcntl.h>
#include <unistd.h>

static levin_status drain(int file, const char *path, const levin_sink *sink, levin_error *error)
{
    for (size_t total = 0; total <= 64 << 20;) {
        char piece[4096];
        const ssize_t count = read(file, piece, sizeof piece);
        if (count <= 0)
            return count == 0 ? LEVIN_OK : file_fail(error, LEVIN_FAILED, "read", path);
        LEVIN_TRY(sink->write(sink->context, piece, (uint64_t)count, error));
        total += (size_t)count;
    }
    return levin_fail(error, LEVIN_FAILED, "%s is larger than 64 MiB.", path);
}

levin_status file_drain(const char *path, const levin_sink *sink, levin_error *error)
{
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return file_fail(error, LEVIN_FAILED, "open", path);
    const levin_status status = drain(file, path, sink, error);
    close(file);
    return status;
}

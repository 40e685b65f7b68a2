#include "tests/fuzz/fuzz.h"

#include "sdk/support/files.h"

#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <unistd.h>

static char folder[PATH_MAX];

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_file(const char *name, const void *data, size_t size)
{
    static char path[PATH_MAX];
    levin_error error;
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        REQUIRE(path_join(folder, parent ? parent : "/tmp", "levin-fuzz-XXXXXX", &error) ==
                LEVIN_OK);
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    REQUIRE(path_join(path, folder, name, &error) == LEVIN_OK);
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(file_write(descriptor, path, 0, data, size, &error) == LEVIN_OK);
    REQUIRE(ftruncate(descriptor, (off_t)size) == 0);
    close(descriptor);
    return path;
}

int fuzz_accepted(levin_status status, const levin_error *error)
{
    REQUIRE(status == LEVIN_OK || status == LEVIN_INVALID || status == LEVIN_NO_MEMORY);
    REQUIRE(status == LEVIN_OK || error->message[0] != '\0');
    return status == LEVIN_OK;
}

void fuzz_say(const levin_host *host, int32_t level, const char *text)
{
    (void)host, (void)level;
    REQUIRE(strlen(text) > 0);
}

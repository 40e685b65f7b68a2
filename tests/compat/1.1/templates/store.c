/* A store that keeps each value in a file, for ranks that share a file system.
 *
 * An environment selects it by setting `task->store` to "@NAME@". Give each job an empty
 * --store.folder of its own. The slots are explained in <levin/store.h>. */
#include <errno.h>
#include <levin/store.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { PATH_SIZE = 4096, KEY_LIMIT = 240 };

static const levin_option options[] = {
    {"folder", LEVIN_OPTION_TEXT, "levin_store", "A folder that all ranks can write to", NULL},
};

static levin_status file_failure(const char *verb, const char *path, levin_error *error)
{
    return levin_fail(error, LEVIN_FAILED, "cannot %s %.800s: %s.", verb, path, strerror(errno));
}

/* A key may hold a slash, so it is escaped as in a URL. */
static levin_status path_of(const levin_host *host, const char *key, char path[PATH_SIZE],
                            levin_error *error)
{
    char name[KEY_LIMIT + 4];
    int length = 0;
    for (; *key && length < KEY_LIMIT; key++)
        length += snprintf(name + length, 4, strchr("/%.", *key) ? "%%%02x" : "%c", *key);
    if (*key || snprintf(path, PATH_SIZE, "%s/_%.*s", host->option(host, "folder")->text, length,
                         name) >= PATH_SIZE)
        return levin_fail(error, LEVIN_FAILED, "a key is too long for a file name.");
    return LEVIN_OK;
}

/* Without `create`, a slot's `self` is the host table. */
static levin_status open_store(void *self, const levin_store_address *address, levin_error *error)
{
    const levin_host *host = self;
    const char *folder = host->option(host, "folder")->text;
    (void)address;
    if (mkdir(folder, 0700) != 0 && errno != EEXIST)
        return file_failure("create", folder, error);
    return LEVIN_OK;
}

/* The value appears by a rename, so that no reader sees half of it. */
static levin_status set(void *self, const char *key, levin_bytes value, levin_error *error)
{
    char path[PATH_SIZE], temporary[PATH_SIZE + 16];
    LEVIN_TRY(path_of(self, key, path, error));
    (void)snprintf(temporary, sizeof temporary, "%s.%d", path, getpid());
    FILE *file = fopen(temporary, "we");
    if (!file)
        return file_failure("write", temporary, error);
    const int written = value.size == 0 || fwrite(value.data, value.size, 1, file) == 1;
    if (fclose(file) != 0 || !written || rename(temporary, path) != 0)
        return file_failure("write", path, error);
    return LEVIN_OK;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static levin_status get(void *self, const char *key, double seconds, const levin_sink *sink,
                        levin_error *error)
{
    const levin_host *host = self;
    char path[PATH_SIZE], piece[4096];
    LEVIN_TRY(path_of(host, key, path, error));
    FILE *file = NULL;
    for (const double deadline = now() + seconds; !(file = fopen(path, "re")); usleep(2000)) {
        if (errno != ENOENT)
            return file_failure("read", path, error);
        LEVIN_TRY(host->check(host, error)); /* Fails once the job has aborted. */
        if (now() >= deadline)
            return levin_fail(error, LEVIN_TIMEOUT, "no rank set '%s' in time.", key);
    }
    levin_status status = LEVIN_OK;
    for (size_t size = 0; status == LEVIN_OK && (size = fread(piece, 1, sizeof piece, file)) > 0;)
        status = sink->write(sink->context, piece, size, error);
    if (ferror(file))
        status = file_failure("read", path, error);
    (void)fclose(file);
    return status;
}

static const levin_store table = {
    .struct_size = sizeof table, .open = open_store, .set = set, .get = get};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_STORE, "@NAME@", "", "0.1", 0, "A file per value");

#include "core/checkpoint/run_folder.h"
#include "core/launch/signals.h"
#include "sdk/support/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A restarted job may come back while its old rank 0 is still on its way out. */
static const double LOCAL_WAIT_SECONDS = 3;

typedef struct claim_text {
    char text[sizeof((run_folder *)NULL)->claim];
} claim_text;

/* The file is opened anew, which makes an NFS client fetch it. Empty if there is no claim. */
static claim_text read_claim(const run_folder *self)
{
    claim_text claim = {0};
    const int file = openat(self->descriptor, RUN_LOCK, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        (void)!read(file, claim.text, sizeof claim.text - 1);
        close(file);
    }
    return claim;
}

static claim_text own_claim(void)
{
    claim_text claim;
    char host[HOST_NAME_MAX + 1] = "";
    (void)gethostname(host, sizeof host - 1);
    (void)snprintf(claim.text, sizeof claim.text, "%s pid %d\n%.6f\n", host, (int)getpid(),
                   clock_seconds());
    return claim;
}

static int name_length(const claim_text *claim)
{
    return (int)strcspn(claim->text, "\n");
}

static levin_status wait_for_lock(const run_folder *self, double seconds, const levin_host *host,
                                  levin_error *error)
{
    const double begin = clock_seconds();
    bool told = false;
    /* Any other failure means a file system without locks, where the claim alone must do. */
    while (flock(self->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        clock_sleep(0.02);
        if (clock_seconds() - begin < LOCAL_WAIT_SECONDS)
            continue;
        const claim_text holder = read_claim(self), own = own_claim();
        const bool remote =
            holder.text[0] && strncmp(holder.text, own.text, strcspn(own.text, " ") + 1) != 0;
        if (!remote || clock_seconds() - begin > seconds || signals_pending())
            return levin_fail(error, LEVIN_INVALID,
                              "another run is writing to %s%s%.*s. Let it end, or use another "
                              "--default-root-dir.",
                              self->path, holder.text[0] ? ", on " : "", name_length(&holder),
                              holder.text);
        if (!told)
            levin_say(host, LEVIN_NOTE,
                      "%s is locked by %.*s. Waiting up to %.0f s, since a file server keeps the "
                      "lock of a machine that has died.",
                      self->path, name_length(&holder), holder.text, ceil(seconds));
        told = true;
    }
    return LEVIN_OK;
}

levin_status run_folder_lock(run_folder *self, double seconds, const levin_host *host,
                             levin_error *error)
{
    self->descriptor = open(self->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (self->descriptor < 0)
        return file_fail(error, LEVIN_FAILED, "open", self->path);
    self->is_locked = true;
    self->lock = openat(self->descriptor, RUN_LOCK, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    const levin_status status = self->lock < 0
                                    ? file_fail(error, LEVIN_FAILED, "write in", self->path)
                                    : wait_for_lock(self, seconds, host, error);
    if (status != LEVIN_OK)
        run_folder_unlock(self);
    return status;
}

levin_status run_folder_share(run_folder *self, const run_folder *from, levin_error *error)
{
    *self = *from;
    if (!from->is_locked)
        return LEVIN_OK;
    self->descriptor = fcntl(from->descriptor, F_DUPFD_CLOEXEC, 0);
    self->lock = fcntl(from->lock, F_DUPFD_CLOEXEC, 0);
    return self->descriptor < 0 || self->lock < 0
               ? file_fail(error, LEVIN_FAILED, "open", self->path)
               : LEVIN_OK;
}

void run_folder_unlock(run_folder *self)
{
    if (self->is_locked && self->lock >= 0)
        close(self->lock);
    if (self->is_locked && self->descriptor >= 0)
        close(self->descriptor);
    self->is_locked = false;
}

bool run_folder_is_in_use(const char *path)
{
    char name[PATH_MAX];
    levin_error ignored;
    const int lock = path_join(name, path, RUN_LOCK, &ignored) == LEVIN_OK
                         ? open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                         : -1;
    if (lock < 0)
        return false;
    const bool is_held = flock(lock, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(lock);
    return is_held;
}

levin_status run_folder_claim(run_folder *self, levin_error *error)
{
    memcpy(self->claim, own_claim().text, sizeof self->claim);
    const size_t size = strlen(self->claim);
    LEVIN_TRY(file_write(self->lock, self->path, 0, self->claim, size, error));
    if (ftruncate(self->lock, (off_t)size) != 0 || fdatasync(self->lock) != 0)
        return file_fail(error, LEVIN_FAILED, "write in", self->path);
    return LEVIN_OK;
}

levin_status run_folder_check_claim(const run_folder *self, levin_error *error)
{
    const claim_text found = read_claim(self);
    if (!found.text[0] || strcmp(found.text, self->claim) == 0)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_FAILED,
                      "another run, on %.*s, has taken over %s, so this one stops without saving. "
                      "The lock did not keep it out: give each run its own --default-root-dir.",
                      name_length(&found), found.text, self->path);
}

levin_status run_folder_follow(run_folder *self, const levin_host *host, levin_error *error)
{
    if (!self->is_locked || file_is_at(self->descriptor, AT_FDCWD, self->path))
        return LEVIN_OK;
    char link[32], moved[PATH_MAX] = "";
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", self->descriptor);
    if (readlink(link, moved, sizeof moved - 1) < 0 ||
        !file_is_at(self->descriptor, AT_FDCWD, moved))
        return levin_fail(error, LEVIN_FAILED,
                          "this run's folder, %s, was removed, so there is nowhere to save.",
                          self->path);
    if (strcmp(moved, self->path) != 0)
        levin_say(host, LEVIN_NOTE, "this run's folder has moved from %s to %s", self->path, moved);
    memcpy(self->path, moved, sizeof moved);
    return LEVIN_OK;
}

levin_status run_checkpoint_path(const char *run, const char *name, char path[PATH_MAX],
                                 levin_error *error)
{
    char folder[PATH_MAX];
    LEVIN_TRY(path_join(folder, run, RUN_CHECKPOINTS, error));
    return path_join(path, folder, name, error);
}

levin_status run_folder_stage(const run_folder *self, const char *name, staged_file *file,
                              levin_error *error)
{
    char inside[PATH_MAX];
    LEVIN_TRY(path_join(inside, RUN_CHECKPOINTS, name, error));
    /* The user may have removed checkpoints/ to make room. */
    (void)mkdirat(self->descriptor, RUN_CHECKPOINTS, 0777);
    return staged_file_open_at(file, self->descriptor, self->path, inside, error);
}

levin_status run_folder_check_room(const run_folder *self, uint64_t size, levin_error *error)
{
    staged_file file = {0};
    levin_status status = run_folder_stage(self, RUN_LAST, &file, error);
    /* Any other failure means a file system that cannot reserve space. */
    if (status == LEVIN_OK && fallocate(file.descriptor, 0, 0, (off_t)size) != 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        status = file_fail(error, LEVIN_FAILED, "write", file.path);
    staged_file_close(&file);
    return status;
}

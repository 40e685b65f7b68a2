#include "plugins/hubs/hf/download.h"

#include "sdk/support/clock.h"
#include "sdk/support/files.h"
#include "sdk/support/integers.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MIB = 1 << 20 };
static const double PROGRESS_SECONDS = 3;

typedef struct download {
    http_client *client;
    const download_request *request;
    char blob[PATH_MAX], partial[PATH_MAX];
    int lock, file;
    int64_t done; /* The bytes in `partial`, all of which `digest` has seen. */
    EVP_MD_CTX *digest;
    double reported;
} download;

static levin_status name_file(char path[PATH_MAX], const char *folder, const char *etag,
                              const char *suffix, levin_error *error)
{
    char name[SHA256_DIGITS + 32];
    (void)snprintf(name, sizeof name, "%s%s", etag, suffix);
    return path_join(path, folder, name, error);
}

static bool is_complete(const download *self)
{
    struct stat about;
    return stat(self->blob, &about) == 0 && about.st_size == self->request->facts.size;
}

/* What another process has downloaded so far. `huggingface_hub` puts a word after the ETag. */
static int64_t partial_bytes(const download_request *request)
{
    int64_t bytes = 0;
    DIR *folder = opendir(request->blobs);
    struct stat about;
    for (const struct dirent *entry = NULL; folder && (entry = readdir(folder));)
        if (strncmp(entry->d_name, request->facts.etag, strlen(request->facts.etag)) == 0 &&
            fstatat(dirfd(folder), entry->d_name, &about, 0) == 0)
            bytes += about.st_size;
    if (folder)
        closedir(folder);
    return bytes;
}

/* Waits for as long as the lock's holder makes progress. */
static levin_status take_lock(download *self, levin_error *error)
{
    const levin_host *host = self->client->host;
    const download_request *request = self->request;
    char path[PATH_MAX];
    LEVIN_TRY(name_file(path, request->locks, request->facts.etag, ".lock", error));
    LEVIN_TRY(folder_make(request->locks, error));
    self->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (self->lock < 0)
        return file_fail(error, LEVIN_FAILED, "create", path);
    stopwatch idle = {0};
    for (int64_t seen = -1; flock(self->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;) {
        if (seen < 0 && request->facts.size >= MIB)
            levin_say(host, LEVIN_NOTE, "waiting for another process to download %s",
                      request->title);
        const int64_t bytes = partial_bytes(request);
        idle = bytes == seen ? idle : (stopwatch){0};
        seen = bytes;
        if (stopwatch_read(&idle) > host->run_option(host, "timeout")->real)
            return levin_fail(error, LEVIN_FAILED,
                              "another process holds %s, and its download has made no progress for "
                              "--timeout=%s. End that process",
                              path, host->run_option(host, "timeout")->text);
        LEVIN_TRY(host->check(host, error));
        clock_sleep(0.1);
    }
    return LEVIN_OK;
}

static levin_status start_digest(download *self, levin_error *error)
{
    const file_facts *facts = &self->request->facts;
    const bool is_git_blob = strlen(facts->etag) == SHA1_DIGITS;
    char header[32];
    const int length = snprintf(header, sizeof header, "blob %" PRId64, facts->size);
    self->done = 0;
    if (!EVP_DigestInit_ex(self->digest, is_git_blob ? EVP_sha1() : EVP_sha256(), NULL) ||
        (is_git_blob && !EVP_DigestUpdate(self->digest, header, (size_t)length + 1)))
        return levin_fail(error, LEVIN_FAILED, "OpenSSL cannot compute its checksum");
    return LEVIN_OK;
}

static bool digest_matches(const download *self)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    unsigned size = 0;
    if (!EVP_DigestFinal_ex(self->digest, bytes, &size))
        return false;
    for (size_t i = 0; i < size; i++)
        (void)snprintf(digits + 2 * i, 3, "%02x", bytes[i]);
    return strcmp(digits, self->request->facts.etag) == 0;
}

/* Takes in what an earlier run left. */
static levin_status read_partial(download *self, levin_error *error)
{
    const levin_host *host = self->client->host;
    struct stat about;
    self->file = open(self->partial, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (self->file < 0 || fstat(self->file, &about) != 0)
        return file_fail(error, LEVIN_FAILED, "create", self->partial);
    LEVIN_TRY(start_digest(self, error));
    char chunk[1 << 16];
    while (self->done < about.st_size) {
        const size_t size = (size_t)min_i64(sizeof chunk, about.st_size - self->done);
        LEVIN_TRY(file_read(self->file, self->partial, (uint64_t)self->done, chunk, size, error));
        LEVIN_TRY(host->check(host, error));
        (void)EVP_DigestUpdate(self->digest, chunk, size);
        self->done += (int64_t)size;
    }
    return LEVIN_OK;
}

static void report_progress(download *self)
{
    const download_request *request = self->request;
    if (request->facts.size < MIB || clock_seconds() - self->reported < PROGRESS_SECONDS)
        return;
    self->reported = clock_seconds();
    levin_say(self->client->host, LEVIN_NOTE, "downloading %s: %" PRId64 " of %" PRId64 " MiB",
              request->title, self->done / MIB, request->facts.size / MIB);
}

static levin_status append(void *opaque, const void *data, uint64_t size, levin_error *error)
{
    download *self = opaque;
    if ((int64_t)size > self->request->facts.size - self->done)
        return levin_fail(error, LEVIN_FAILED, "the server sends more than the size that it gave");
    LEVIN_TRY(file_write(self->file, self->partial, (uint64_t)self->done, data, size, error));
    (void)EVP_DigestUpdate(self->digest, data, size);
    self->done += (int64_t)size;
    report_progress(self);
    return LEVIN_OK;
}

/* An attempt that brings at least a MiB does not count as a failure. */
static levin_status receive(download *self, levin_error *error)
{
    const int64_t size = self->request->facts.size;
    for (int failures = 0; self->done < size;) {
        const int64_t before = self->done;
        http_response response = {0};
        const levin_status status = http_get(self->client, self->request->url, before,
                                             &(levin_sink){self, append}, &response, error);
        if (status != LEVIN_OK && !response.is_transient)
            return status;
        if (self->done == size)
            break;
        if (status == LEVIN_OK)
            levin_error_set(error, "the server sends less than the size that it gave");
        failures = self->done - before >= MIB ? 0 : failures + 1;
        if (failures == HTTP_ATTEMPTS)
            return LEVIN_FAILED;
        LEVIN_TRY(http_back_off(self->client, failures, error));
    }
    return LEVIN_OK;
}

static levin_status complete(download *self, levin_error *error)
{
    LEVIN_TRY(read_partial(self, error));
    for (bool resumed = self->done > 0;; resumed = false) {
        LEVIN_TRY(receive(self, error));
        if (digest_matches(self))
            break;
        if (ftruncate(self->file, 0) != 0)
            return file_fail(error, LEVIN_FAILED, "write", self->partial);
        if (!resumed)
            return levin_fail(error, LEVIN_FAILED,
                              "what arrived does not have the checksum that the hub gave");
        LEVIN_TRY(start_digest(self, error));
    }
    if (fsync(self->file) != 0 || (rename(self->partial, self->blob) != 0 && !is_complete(self)))
        return file_fail(error, LEVIN_FAILED, "write", self->blob);
    return LEVIN_OK;
}

static levin_status run(download *self, levin_error *error)
{
    const download_request *request = self->request;
    LEVIN_TRY(name_file(self->blob, request->blobs, request->facts.etag, "", error));
    LEVIN_TRY(name_file(self->partial, request->blobs, request->facts.etag, ".incomplete", error));
    if (is_complete(self))
        return LEVIN_OK;
    LEVIN_TRY(folder_make(request->blobs, error));
    LEVIN_TRY(take_lock(self, error));
    if (is_complete(self))
        return LEVIN_OK;
    self->digest = EVP_MD_CTX_new();
    return self->digest ? complete(self, error) : out_of_memory(error);
}

levin_status download_blob(http_client *client, const download_request *request, levin_error *error)
{
    download self = {client, request, .lock = -1, .file = -1};
    levin_error cause;
    const levin_status status = run(&self, &cause);
    EVP_MD_CTX_free(self.digest);
    if (self.file >= 0)
        close(self.file);
    if (self.lock >= 0)
        close(self.lock);
    if (status == LEVIN_OK)
        return LEVIN_OK;
    size_t length = strlen(cause.message);
    length -= length > 0 && cause.message[length - 1] == '.';
    return levin_fail(error, status, "cannot download %s: %.*s.%s", request->title, (int)length,
                      cause.message,
                      self.done > 0 ? " The next run continues from what is sound." : "");
}

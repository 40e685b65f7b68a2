#include "plugins/data/common/token_cache.h"

#include "plugins/data/common/unicode.h"
#include "sdk/support/files.h"
#include "sdk/support/formats.h"
#include "sdk/support/integers.h"
#include "sdk/support/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { MAX_THREADS = 32, LOCK_POLL_MICROSECONDS = 20000, ANNOUNCED_BYTES = 16 << 20 };

typedef struct entry_header {
    uint64_t text_hash, output_size;
} entry_header;

typedef struct chunk {
    const token_job *job;
    uint64_t start, end;
    buffer output;
    levin_status status;
    levin_error error;
    pthread_t thread;
} chunk;

levin_status token_job_read(token_job *self, data_source *source, levin_error *error)
{
    LEVIN_TRY(source_map(source, self->path, &self->text, error));
    LEVIN_TRY(format_refuse_foreign(self->path, error));
    const char *encoding = unicode_strip_bom(&self->text);
    self->is_converted = encoding != NULL;
    return encoding ? unicode_convert(source, self->path, encoding, &self->text, error) : LEVIN_OK;
}

int64_t token_job_line(const token_job *self, uint64_t offset)
{
    int64_t line = 1;
    for (uint64_t i = 0; i < offset; i++)
        line += ((const char *)self->text.data)[i] == '\n';
    return line;
}

levin_status tokenizer_encode(const levin_tokenizer_ref *tokenizer, levin_bytes text,
                              uint32_t flags, buffer *ids, levin_error *error)
{
    const levin_sink sink = buffer_sink(ids);
    ids->size = 0;
    return tokenizer->table->encode(tokenizer->self, text, flags, &sink, error);
}

int64_t ids_common_prefix(const buffer *first, const buffer *second)
{
    int64_t count = 0;
    while (count < min_i64(ids_count(first), ids_count(second)) &&
           ids_of(first)[count] == ids_of(second)[count])
        count++;
    return count;
}

static void *encode_chunk(void *opaque)
{
    chunk *self = opaque;
    self->output.size = 0;
    self->status =
        self->job->encode(self->job, self->start, self->end, &self->output, &self->error);
    return NULL;
}

/* Encodes and writes up to `threads` chunks from `*start` on. The first fault in the file wins. */
static levin_status run_round(chunk *chunks, int threads, uint64_t *start, staged_file *file,
                              levin_error *error)
{
    const token_job *job = chunks[0].job;
    levin_status status = LEVIN_OK;
    int started = 0;
    while (started < threads && *start < job->text.size && status == LEVIN_OK) {
        chunk *next = &chunks[started];
        *next = (chunk){job, *start, .output = next->output};
        status = job->cut(job, next->start, &next->end, error);
        if (status == LEVIN_OK)
            status = thread_start_masked(&next->thread, encode_chunk, next, error);
        started += status == LEVIN_OK;
        *start = next->end;
    }
    for (int i = 0; i < started; i++)
        pthread_join(chunks[i].thread, NULL);
    for (int i = 0; i < started; i++) {
        if (chunks[i].status != LEVIN_OK)
            return levin_fail(error, chunks[i].status, "%s", chunks[i].error.message);
        LEVIN_TRY(staged_file_write(file, chunks[i].output.data, chunks[i].output.size, error));
    }
    return status;
}

/* The machine's other ranks are waiting, so this one takes all the cores that it may run on. */
static levin_status write_chunks(const token_job *job, const levin_host *host, staged_file *file,
                                 levin_error *error)
{
    cpu_set_t cores;
    const int threads = sched_getaffinity(0, sizeof cores, &cores) == 0
                            ? (int)min_i64(CPU_COUNT(&cores), MAX_THREADS)
                            : MAX_THREADS;
    chunk chunks[MAX_THREADS] = {{job}};
    levin_status status = LEVIN_OK;
    for (uint64_t start = 0; start < job->text.size && status == LEVIN_OK;) {
        status = host->check(host, error);
        if (status == LEVIN_OK)
            status = run_round(chunks, threads, &start, file, error);
    }
    for (int i = 0; i < threads; i++)
        buffer_free(&chunks[i].output);
    return status;
}

static levin_status write_entry(const token_job *job, const levin_host *host, const char *path,
                                uint64_t text_hash, levin_error *error)
{
    entry_header header = {text_hash};
    staged_file file = {0};
    if (job->text.size >= ANNOUNCED_BYTES)
        levin_say(host, LEVIN_NOTE, "tokenizing %s into %s", job->path, path);
    levin_status status = staged_file_open(&file, path, error);
    if (status == LEVIN_OK)
        status = staged_file_write(&file, &header, sizeof header, error);
    if (status == LEVIN_OK)
        status = write_chunks(job, host, &file, error);
    header.output_size = file.size - sizeof header;
    if (status == LEVIN_OK)
        status = file_write(file.descriptor, path, 0, &header, sizeof header, error);
    if (status == LEVIN_OK)
        status = staged_file_commit(&file, NULL, error);
    staged_file_close(&file);
    return status;
}

/* Returns whether the entry exists, whole, and is of this text. */
static int map_entry(data_source *source, const char *path, uint64_t text_hash, levin_bytes *output)
{
    levin_bytes file = {0};
    levin_error ignored;
    if (source_map(source, path, &file, &ignored) != LEVIN_OK || file.size < sizeof(entry_header))
        return 0;
    const entry_header *header = file.data;
    *output = (levin_bytes){header + 1, file.size - sizeof *header};
    return header->text_hash == text_hash && header->output_size == output->size;
}

/* A file too large to read at every start is known by samples of it, and its time of change. */
static uint64_t hash_text(const token_job *job)
{
    levin_dataset hashes = {0};
    struct stat about = {0};
    dataset_hash(&hashes, job->text.data, job->text.size, job->text.size <= SOURCE_MAX_SCAN);
    if (hashes.checksum)
        return hashes.checksum;
    (void)stat(job->path, &about);
    return XXH3_64bits_withSeed(&about.st_mtim, sizeof about.st_mtim, hashes.fingerprint);
}

/* Names the entry, and opens its lock. */
static levin_status locate_entry(const token_job *job, char path[PATH_MAX], int *lock,
                                 levin_error *error)
{
    const char *own = getenv("LEVIN_CACHE"), *shared = getenv("XDG_CACHE_HOME"),
               *home = getenv("HOME");
    char folder[PATH_MAX], full[PATH_MAX], name[32];
    if (!realpath(job->path, full))
        return file_fail(error, LEVIN_INVALID, "read", job->path);
    const uint64_t format =
        XXH3_64bits_withSeed(job->format, strlen(job->format), job->tokenizer->info->checksum);
    const uint64_t key = XXH3_64bits_withSeed(full, strlen(full), format);
    LEVIN_TRY(own && *own ? path_join(folder, own, "tokens", error)
              : shared && *shared
                  ? path_join(folder, shared, "levin/tokens", error)
                  : path_join(folder, home ? home : "", ".cache/levin/tokens", error));
    (void)snprintf(name, sizeof name, "%016" PRIx64 ".lock", key);
    LEVIN_TRY(path_join(path, folder, name, error));
    if (folder_make(folder, error) != LEVIN_OK ||
        (*lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) < 0)
        return levin_fail(error, LEVIN_INVALID,
                          "cannot keep the tokens of %.300s in %.300s: %s. Set LEVIN_CACHE to a "
                          "folder that can be written.",
                          job->path, folder, strerror(errno));
    *strrchr(path, '.') = '\0';
    return LEVIN_OK;
}

/* The lock only saves work, so a file system without locks needs none. It ends with its holder. */
static levin_status take_lock(int lock, const levin_host *host, levin_error *error)
{
    while (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        LEVIN_TRY(host->check(host, error));
        usleep(LOCK_POLL_MICROSECONDS);
    }
    return LEVIN_OK;
}

static levin_status open_entry(const token_job *job, data_source *source, const char *path,
                               int lock, levin_bytes *output, levin_error *error)
{
    const uint64_t text_hash = hash_text(job);
    if (map_entry(source, path, text_hash, output))
        return LEVIN_OK;
    LEVIN_TRY(take_lock(lock, source->host, error));
    if (map_entry(source, path, text_hash, output))
        return LEVIN_OK;
    LEVIN_TRY(write_entry(job, source->host, path, text_hash, error));
    if (map_entry(source, path, text_hash, output))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_FAILED, "cannot read back the tokens of %.400s from %.400s.",
                      job->path, path);
}

levin_status token_cache_open(const token_job *job, data_source *source, levin_bytes *output,
                              levin_error *error)
{
    char path[PATH_MAX];
    int lock = -1;
    LEVIN_TRY(locate_entry(job, path, &lock, error));
    const levin_status status = open_entry(job, source, path, lock, output, error);
    close(lock);
    return status;
}

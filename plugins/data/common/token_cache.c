#include "plugins/data/common/token_cache.h"

#include "plugins/data/common/unicode.h"
#include "sdk/support/files.h"
#include "sdk/support/formats.h"
#include "sdk/support/integers.h"
#include "sdk/support/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

enum {
    FORMAT_VERSION = 3, /* Raise it when the same text and settings would give other values. */
    MAX_THREADS = 64,
    MAX_STALL_SECONDS = 30,
    POLL_MICROSECONDS = 20000,
    ANNOUNCED_BYTES = 16 << 20
};

/* A cache file holds the values, zeros up to a multiple of 8 bytes, the offsets, and this. */
typedef struct cache_footer {
    uint64_t key; /* Of the text, the tokenizer and the settings. */
    uint64_t value_count, sample_count;
    token_event events[TOKEN_EVENT_KINDS];
    uint64_t checksum; /* Of the values and the offsets. */
} cache_footer;

typedef struct cache_entry {
    data_source *source;
    const token_job *job;
    uint64_t key;
    int lock; /* -1 if there is none. */
    char folder[PATH_MAX], path[PATH_MAX], lock_path[PATH_MAX];
} cache_entry;

typedef struct worker {
    const token_job *job;
    token_chunk chunk;
    pthread_t thread;
    int is_started;
    levin_status status;
    levin_error error;
} worker;

typedef struct cache_writer {
    XXH3_state_t hash;
    const cache_entry *entry;
    int descriptor;
    uint64_t size;
    buffer offsets;
    cache_footer footer;
} cache_writer;

levin_status token_job_read(token_job *job, data_source *source, levin_error *error)
{
    LEVIN_TRY(source_map(source, job->path, &job->text, error));
    LEVIN_TRY(format_refuse_foreign(job->path, error));
    const char *encoding = unicode_strip_bom(&job->text);
    job->is_converted = encoding != NULL;
    return encoding ? unicode_convert(source, job->path, encoding, &job->text, error) : LEVIN_OK;
}

levin_status token_job_encode(const token_job *job, levin_bytes text, uint32_t flags, buffer *ids,
                              levin_error *error)
{
    const levin_sink sink = buffer_sink(ids);
    ids->size = 0;
    return job->tokenizer->table->encode(job->tokenizer->self, text, flags, &sink, error);
}

uint64_t token_job_line(const token_job *job, uint64_t offset)
{
    const char *text = job->text.data;
    uint64_t line = 1;
    for (uint64_t i = 0; i < offset; i++)
        line += text[i] == '\r' || (text[i] == '\n' && (i == 0 || text[i - 1] != '\r'));
    return line;
}

levin_status token_job_fail_at(const token_job *job, uint64_t offset, levin_status status,
                               levin_error *error)
{
    if (status == LEVIN_NO_MEMORY)
        return status;
    const levin_error cause = *error;
    return levin_fail(error, status, "%s, line %" PRIu64 ": %s", job->path,
                      token_job_line(job, offset), cause.message);
}

int64_t ids_common_prefix(const buffer *first, const buffer *second)
{
    const int64_t most = min_i64(ids_count(first), ids_count(second));
    int64_t count = 0;
    while (count < most && ids_of(first)[count] == ids_of(second)[count])
        count++;
    return count;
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
    return XXH3_64bits_withSeed(&about.st_ctim, sizeof about.st_ctim, hashes.fingerprint);
}

static levin_status write_bytes(cache_writer *self, const void *data, size_t size,
                                levin_error *error)
{
    if (file_write(self->descriptor, "", self->size, data, size, error) != LEVIN_OK)
        return levin_fail(error, LEVIN_FAILED,
                          "cannot write the tokens of %s to %s: %s. Make room there, or set "
                          "LEVIN_CACHE to another folder.",
                          self->entry->job->path, self->entry->folder, strerror(errno));
    XXH3_64bits_update(&self->hash, data, size);
    self->size += size;
    return LEVIN_OK;
}

static levin_status write_chunk(cache_writer *self, const token_chunk *chunk, levin_error *error)
{
    cache_footer *footer = &self->footer;
    const uint64_t *ends = (const void *)chunk->ends.data;
    for (size_t i = 0; i < chunk->ends.size / sizeof *ends; i++, footer->sample_count++)
        LEVIN_TRY(buffer_append(&self->offsets, &(uint64_t){footer->value_count + ends[i]},
                                sizeof *ends, error));
    for (int kind = 0; kind < TOKEN_EVENT_KINDS; kind++) {
        if (footer->events[kind].count == 0)
            footer->events[kind].first = chunk->events[kind].first;
        footer->events[kind].count += chunk->events[kind].count;
    }
    footer->value_count += chunk->values.size / self->entry->job->value_size;
    return write_bytes(self, chunk->values.data, chunk->values.size, error);
}

static void *encode_chunk(void *context)
{
    worker *self = context;
    self->status = self->job->encode(self->job, &self->chunk, &self->error);
    return NULL;
}

/* Encodes a chunk on each thread, and writes them in order, so the first error in the text wins. */
static levin_status write_round(cache_writer *self, worker *workers, int threads, uint64_t *done,
                                levin_error *error)
{
    const token_job *job = self->entry->job;
    int count = 0;
    while (count < threads && *done < job->text.size) {
        worker *next = &workers[count++];
        *next = (worker){job, {.begin = *done}};
        next->status = job->cut(job, &next->chunk, &next->error);
        if (next->status != LEVIN_OK)
            break;
        *done = next->chunk.end;
        const int is_last = count == threads || *done == job->text.size;
        next->is_started = !is_last && thread_start_masked(&next->thread, encode_chunk, next,
                                                           &next->error) == LEVIN_OK;
        if (!next->is_started)
            encode_chunk(next);
    }
    levin_status status = LEVIN_OK;
    for (worker *each = workers; each < workers + count; each++) {
        if (each->is_started)
            pthread_join(each->thread, NULL);
        if (status == LEVIN_OK && each->status != LEVIN_OK)
            status = levin_fail(error, each->status, "%s", each->error.message);
        if (status == LEVIN_OK)
            status = write_chunk(self, &each->chunk, error);
        buffer_free(&each->chunk.values);
        buffer_free(&each->chunk.ends);
    }
    return status;
}

static levin_status write_all(cache_writer *self, worker *workers, levin_error *error)
{
    const cache_entry *entry = self->entry;
    const levin_host *host = entry->source->host;
    /* The machine's other ranks are waiting, so their threads are free. */
    const int64_t cores = (int64_t)host->run->threads * host->run->local_size;
    const int threads = (int)min_i64(max_i64(cores, 1), MAX_THREADS);
    const uint64_t zero = 0;
    if (entry->job->text.size >= ANNOUNCED_BYTES)
        levin_say(host, LEVIN_NOTE, "tokenizing %s into %s", entry->job->path, entry->folder);
    LEVIN_TRY(buffer_append(&self->offsets, &zero, sizeof zero, error));
    for (uint64_t done = 0; done < entry->job->text.size;) {
        LEVIN_TRY(host->check(host, error));
        LEVIN_TRY(write_round(self, workers, threads, &done, error));
        if (entry->lock >= 0)
            (void)futimens(entry->lock, NULL);
    }
    LEVIN_TRY(write_bytes(self, &zero, -self->size % sizeof zero, error));
    LEVIN_TRY(write_bytes(self, self->offsets.data, self->offsets.size, error));
    self->footer.checksum = XXH3_64bits_digest(&self->hash) | 1;
    const cache_footer footer = self->footer;
    return write_bytes(self, &footer, sizeof footer, error);
}

static levin_status write_entry(const cache_entry *self, int descriptor, levin_error *error)
{
    cache_writer writer = {.entry = self, .descriptor = descriptor, .footer.key = self->key};
    XXH3_64bits_reset(&writer.hash);
    worker *workers = calloc(MAX_THREADS, sizeof *workers);
    const levin_status status = workers ? write_all(&writer, workers, error) : out_of_memory(error);
    free(workers);
    buffer_free(&writer.offsets);
    return status;
}

/* Leaves `cache` empty unless the file is whole, and was made from the same text. */
static levin_status map_entry(const cache_entry *self, int descriptor, token_cache *cache,
                              levin_error *error)
{
    cache_footer footer;
    const off_t body = lseek(descriptor, 0, SEEK_END) - (off_t)sizeof footer;
    if (body <= 0 || pread(descriptor, &footer, sizeof footer, body) != sizeof footer ||
        footer.key != self->key || (footer.value_count | footer.sample_count) > (uint64_t)body)
        return LEVIN_OK;
    const uint64_t value_words = (footer.value_count * self->job->value_size + 7) / 8;
    if ((value_words + footer.sample_count + 1) * sizeof(uint64_t) != (uint64_t)body)
        return LEVIN_OK;
    for (int kind = 0; kind < TOKEN_EVENT_KINDS; kind++)
        if (footer.events[kind].first > self->job->text.size)
            return LEVIN_OK;
    levin_bytes bytes = {0};
    LEVIN_TRY(source_map_open(self->source, descriptor, self->path, (uint64_t)body, &bytes, error));
    if (body <= SOURCE_MAX_SCAN && (XXH3_64bits(bytes.data, bytes.size) | 1) != footer.checksum)
        return LEVIN_OK;
    *cache =
        (token_cache){bytes.data, (const uint64_t *)bytes.data + value_words,
                      (int64_t)footer.value_count, (int64_t)footer.sample_count, footer.checksum};
    memcpy(cache->events, footer.events, sizeof footer.events);
    return LEVIN_OK;
}

static levin_status load(const cache_entry *self, token_cache *cache, levin_error *error)
{
    int descriptor = -1;
    uint64_t size = 0;
    if (file_open(self->path, &descriptor, &size, error) != LEVIN_OK)
        return LEVIN_OK;
    const levin_status status = map_entry(self, descriptor, cache, error);
    close(descriptor);
    return status;
}

static levin_status write_and_map(const cache_entry *self, int descriptor, token_cache *cache,
                                  levin_error *error)
{
    LEVIN_TRY(write_entry(self, descriptor, error));
    LEVIN_TRY(map_entry(self, descriptor, cache, error));
    return cache->checksum
               ? LEVIN_OK
               : levin_fail(error, LEVIN_FAILED, "%s does not hold what was written.", self->path);
}

/* Compute nodes often cannot write the home folder. Each rank then has a temporary file. */
static levin_status build_uncached(cache_entry *self, token_cache *cache, levin_error *error)
{
    const char *temporary = getenv("TMPDIR");
    levin_say(self->source->host, LEVIN_WARNING,
              "%s Each rank will tokenize %s on each run. To keep the tokens, set LEVIN_CACHE to "
              "a folder that can be written.",
              error->message, self->job->path);
    (void)snprintf(self->folder, PATH_MAX, "%s", temporary && *temporary ? temporary : "/tmp");
    LEVIN_TRY(path_join(self->path, self->folder, "levin-tokens-XXXXXX", error));
    const int descriptor = mkostemp(self->path, O_CLOEXEC);
    if (descriptor < 0)
        return file_fail(error, LEVIN_FAILED, "write a temporary file in", self->folder);
    unlink(self->path);
    const levin_status status = write_and_map(self, descriptor, cache, error);
    close(descriptor);
    return status;
}

static levin_status build(cache_entry *self, token_cache *cache, levin_error *error)
{
    staged_file file = {0};
    if (staged_file_open(&file, self->path, error) != LEVIN_OK)
        return build_uncached(self, cache, error);
    (void)fchmod(file.descriptor, 0600); /* The tokens tell as much as the text does. */
    levin_status status = write_and_map(self, file.descriptor, cache, error);
    if (status == LEVIN_OK)
        status = staged_file_commit(&file, NULL, error);
    staged_file_close(&file);
    return status;
}

/* Returns with the lock, or when its holder has stopped touching it. */
static levin_status wait_for_lock(const cache_entry *self, levin_error *error)
{
    const levin_host *host = self->source->host;
    const double half = host->run->timeout / 2;
    const double limit = half > 0 && half < MAX_STALL_SECONDS ? half : MAX_STALL_SECONDS;
    struct stat seen = {0}, now = {0};
    int64_t since = clock_nanoseconds();
    while (flock(self->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           (double)(clock_nanoseconds() - since) < limit * 1e9) {
        LEVIN_TRY(host->check(host, error));
        if (fstat(self->lock, &now) == 0 && now.st_mtime != seen.st_mtime)
            since = clock_nanoseconds(), seen = now;
        usleep(POLL_MICROSECONDS);
    }
    return LEVIN_OK;
}

static levin_status build_once(cache_entry *self, token_cache *cache, levin_error *error)
{
    if (folder_make(self->folder, error) != LEVIN_OK)
        return build_uncached(self, cache, error);
    self->lock = open(self->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (self->lock < 0)
        return build(self, cache, error);
    levin_status status = wait_for_lock(self, error);
    if (status == LEVIN_OK)
        status = load(self, cache, error);
    if (status == LEVIN_OK && !cache->checksum)
        status = build(self, cache, error);
    close(self->lock);
    return status;
}

static levin_status name_entry(cache_entry *self, uint64_t settings, levin_error *error)
{
    char real[PATH_MAX], name[32];
    const char *path = realpath(self->job->path, real) ? real : self->job->path;
    const uint64_t hash = XXH3_64bits_withSeed(path, strlen(path), settings);
    LEVIN_TRY(cache_folder(self->folder, "tokens", error));
    (void)snprintf(name, sizeof name, "%016" PRIx64, hash);
    LEVIN_TRY(path_join(self->path, self->folder, name, error));
    (void)snprintf(name, sizeof name, "%016" PRIx64 ".lock", hash);
    return path_join(self->lock_path, self->folder, name, error);
}

levin_status token_cache_open(data_source *source, const token_job *job, token_cache *cache,
                              levin_error *error)
{
    const uint64_t settings = XXH3_64bits_withSeed(job->settings.data, job->settings.size,
                                                   job->tokenizer->info->checksum + FORMAT_VERSION);
    const uint64_t hashes[] = {hash_text(job), job->sample_hash};
    *cache = (token_cache){0};
    cache_entry entry = {source, job, XXH3_64bits_withSeed(hashes, sizeof hashes, settings), -1};
    if (name_entry(&entry, settings, error) != LEVIN_OK)
        return build_uncached(&entry, cache, error);
    LEVIN_TRY(load(&entry, cache, error));
    return cache->checksum ? LEVIN_OK : build_once(&entry, cache, error);
}

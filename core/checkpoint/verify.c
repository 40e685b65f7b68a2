/* Decides whether a file is a whole checkpoint that this version can read. */
#include "core/checkpoint/checkpoint.h"
#include "sdk/support/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { CHUNK_BYTES = 1 << 18, DIGITS = sizeof CHECKPOINT_BLANK_CHECKSUM - 1 };

char *checkpoint_find_checksum(char *head, size_t size)
{
    static const char key[] = "\"" CHECKPOINT_CHECKSUM_KEY "\":\"";
    char *found = size > DIGITS ? memmem(head, size - DIGITS, key, sizeof key - 1) : NULL;
    return found ? found + sizeof key - 1 : NULL;
}

levin_status checkpoint_hash_file(int descriptor, const char *path, uint64_t file_size,
                                  uint64_t *checksum, levin_error *error)
{
    char *chunk = malloc(CHUNK_BYTES);
    XXH3_state_t *hash = XXH3_createState();
    levin_status status = chunk && hash ? LEVIN_OK : out_of_memory(error);
    if (status == LEVIN_OK)
        XXH3_64bits_reset(hash);
    for (uint64_t at = 0; status == LEVIN_OK && at < file_size; at += CHUNK_BYTES) {
        const size_t size = file_size - at < CHUNK_BYTES ? file_size - at : CHUNK_BYTES;
        status = file_read(descriptor, path, at, chunk, size, error);
        if (status != LEVIN_OK)
            break;
        char *own = at == 0 ? checkpoint_find_checksum(chunk, size) : NULL;
        if (own)
            memset(own, '0', DIGITS);
        XXH3_64bits_update(hash, chunk, size);
    }
    if (status == LEVIN_OK)
        *checksum = XXH3_64bits_digest(hash);
    XXH3_freeState(hash);
    free(chunk);
    return status;
}

static levin_status verify(const safetensors *file, levin_error *error)
{
    const char *version = safetensors_metadata(file, CHECKPOINT_VERSION_KEY);
    const char *checksum = safetensors_metadata(file, CHECKPOINT_CHECKSUM_KEY);
    if (!version && !checksum)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is not a Levin checkpoint. To start from its weights, use "
                          "--init-weights.",
                          file->path);

    char actual[DIGITS + 1];
    uint64_t hash = 0;
    LEVIN_TRY(checkpoint_hash_file(file->descriptor, file->path, file->file_size, &hash, error));
    (void)snprintf(actual, sizeof actual, "%016" PRIx64, hash);
    const int whole = version && checksum && strcmp(actual, checksum) == 0;
    if (version && strtol(version, NULL, 10) > CHECKPOINT_VERSION)
        return levin_fail(error, whole ? LEVIN_UNSUPPORTED : LEVIN_INVALID,
                          "%s has checkpoint format version %.20s, and this Levin reads up to "
                          "version %d. Use a newer Levin%s.",
                          file->path, version, CHECKPOINT_VERSION,
                          whole ? "" : ", unless the file is damaged, as its checksum suggests");
    if (!whole)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is damaged: its checksum does not match its contents. Use an earlier "
                          "checkpoint; or, if it was edited on purpose, --init-weights.",
                          file->path);
    return LEVIN_OK;
}

levin_status checkpoint_open(safetensors *file, const char *path, levin_error *error)
{
    LEVIN_TRY(file_open(path, &file->descriptor, &file->file_size, error));
    return checkpoint_adopt(file, file->descriptor, file->file_size, path, error);
}

levin_status checkpoint_adopt(safetensors *file, int descriptor, uint64_t size, const char *path,
                              levin_error *error)
{
    levin_status status = safetensors_adopt(file, descriptor, size, path, error);
    if (status == LEVIN_OK)
        status = verify(file, error);
    if (status != LEVIN_OK) {
        safetensors_close(file);
        *file = (safetensors){0};
    }
    return status;
}

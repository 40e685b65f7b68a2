#include "plugins/data/tokens/shards.h"

#include "sdk/support/files.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Each shard is one mapping, of which Linux allows about 65,000. */
enum { MAX_SHARDS = 32768 };

int shard_is_npy(const char *path)
{
    char start[129] = "";
    const char *header = start + 10;
    return path_has_suffix(path, ".npy") && path_peek(path, start, sizeof start - 1) &&
           (strstr(header, "'<u2'") || strstr(header, "'<u4'")) && strstr(header, ",)");
}

static int is_shard(const struct dirent *entry)
{
    return entry->d_name[0] != '.' &&
           (path_has_suffix(entry->d_name, ".bin") || path_has_suffix(entry->d_name, ".npy"));
}

static void free_entries(struct dirent **entries, int count)
{
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
}

int shards_exist(const char *path)
{
    struct dirent **entries = NULL;
    char first[PATH_MAX];
    levin_error ignored;
    const int count = scandir(path, &entries, is_shard, versionsort);
    const int exist = count > 0 &&
                      path_join(first, path, entries[0]->d_name, &ignored) == LEVIN_OK &&
                      (path_has_suffix(first, ".bin") || shard_is_npy(first));
    free_entries(entries, count);
    return exist;
}

static int has_word(const char *name, const char *word)
{
    for (const char *at = name; (at = strcasestr(at, word)); at++)
        if ((at == name || !isalpha((unsigned char)at[-1])) &&
            !isalpha((unsigned char)at[strlen(word)]))
            return 1;
    return 0;
}

static int part_of(const char *name)
{
    if (has_word(name, "train"))
        return LEVIN_PART_TRAIN;
    if (has_word(name, "val") || has_word(name, "valid") || has_word(name, "validation"))
        return LEVIN_PART_VALIDATION;
    return has_word(name, "test") ? LEVIN_PART_TEST : LEVIN_PART_TRAIN;
}

static levin_status list_part(const char *folder, struct dirent **entries, int count,
                              const levin_data_request *request, buffer *paths, levin_error *error)
{
    int exists[LEVIN_PART_PREDICT] = {0};
    if (count == 0 || count > MAX_SHARDS)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has %d .bin and .npy files, but a folder of shards has 1 to %d.",
                          folder, count, MAX_SHARDS);
    for (int i = 0; i < count; i++)
        exists[part_of(entries[i]->d_name)] = 1;
    const int part = request_split(request, exists);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        LEVIN_TRY(path_join(path, folder, entries[i]->d_name, error));
        if (part_of(entries[i]->d_name) == part)
            LEVIN_TRY(buffer_append(paths, path, strlen(path) + 1, error));
    }
    return LEVIN_OK;
}

levin_status shards_list(const char *path, const levin_data_request *request, buffer *paths,
                         levin_error *error)
{
    struct dirent **entries = NULL;
    const int count = scandir(path, &entries, is_shard, versionsort);
    if (count < 0 && errno != ENOTDIR)
        return file_fail(error, errno == ENOMEM ? LEVIN_NO_MEMORY : LEVIN_INVALID, "read", path);
    if (count < 0)
        return request_wants_main_split(request)
                   ? buffer_append(paths, path, strlen(path) + 1, error)
                   : LEVIN_OK;
    const levin_status status = list_part(path, entries, count, request, paths, error);
    free_entries(entries, count);
    return status;
}

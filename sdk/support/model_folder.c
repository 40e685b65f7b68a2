#include "sdk/support/model_folder.h"

#include "sdk/support/files.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool model_folder_has(const char *folder, const char *name)
{
    char path[PATH_MAX];
    levin_error ignored;
    struct stat about;
    return path_join(path, folder, name, &ignored) == LEVIN_OK && lstat(path, &about) == 0;
}

static levin_status parse(const char *path, const char *text, size_t size, json_t **object,
                          levin_error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const size_t skipped = size >= 3 && memcmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    json_error_t cause;
    *object = json_loadb(text + skipped, size - skipped, 0, &cause);
    if (!*object)
        return levin_fail(error, LEVIN_INVALID, "%s, line %d: %s.", path, cause.line, cause.text);
    if (json_is_object(*object))
        return LEVIN_OK;
    json_decref(*object);
    *object = NULL;
    return levin_fail(error, LEVIN_INVALID, "%s does not hold a JSON object.", path);
}

static levin_status read_open_file(int descriptor, const char *path, uint64_t size, json_t **object,
                                   levin_error *error)
{
    if (size > MODEL_FOLDER_MAX_JSON)
        return levin_fail(error, LEVIN_INVALID, "%s is larger than the limit of %d MiB.", path,
                          MODEL_FOLDER_MAX_JSON >> 20);
    char *text = malloc(size + 1);
    if (!text)
        return out_of_memory(error);
    levin_status status = file_read(descriptor, path, 0, text, size, error);
    if (status == LEVIN_OK)
        status = parse(path, text, size, object, error);
    free(text);
    return status;
}

levin_status model_folder_read(const char *folder, const char *name, json_t **object,
                               levin_error *error)
{
    char path[PATH_MAX];
    int descriptor = -1;
    uint64_t size = 0;
    *object = NULL;
    LEVIN_TRY(path_join(path, folder, name, error));
    LEVIN_TRY(file_open(path, &descriptor, &size, error));
    const levin_status status = read_open_file(descriptor, path, size, object, error);
    close(descriptor);
    return status;
}

static levin_status collect_shards(const char *folder, json_t *map, json_t *shards,
                                   levin_error *error)
{
    if (json_object_size(map) == 0)
        return levin_fail(error, LEVIN_INVALID, "%s/" MODEL_FOLDER_INDEX " has no weight_map.",
                          folder);
    const char *tensor = NULL;
    json_t *value = NULL;
    json_object_foreach(map, tensor, value)
    {
        const char *name = json_string_value(value);
        if (!name || fnmatch("*.safetensors", name, FNM_PATHNAME | FNM_PERIOD) != 0)
            return levin_fail(error, LEVIN_INVALID,
                              "%s/" MODEL_FOLDER_INDEX " puts %.200s in \"%.200s\", which is not "
                              "the name of a safetensors file beside it.",
                              folder, tensor, name ? name : "");
        if (json_object_set(shards, name, json_null()) != 0)
            return out_of_memory(error);
        if (json_object_size(shards) > MODEL_FOLDER_MAX_SHARDS)
            return levin_fail(error, LEVIN_INVALID,
                              "%s/" MODEL_FOLDER_INDEX " lists more than the limit of %d shards.",
                              folder, MODEL_FOLDER_MAX_SHARDS);
    }
    return LEVIN_OK;
}

levin_status model_folder_list_shards(const char *folder, json_t **shards, levin_error *error)
{
    json_t *index = NULL;
    *shards = NULL;
    LEVIN_TRY(model_folder_read(folder, MODEL_FOLDER_INDEX, &index, error));
    json_t *found = json_object();
    const levin_status status =
        found ? collect_shards(folder, json_object_get(index, "weight_map"), found, error)
              : out_of_memory(error);
    json_decref(index);
    if (status == LEVIN_OK)
        *shards = found;
    else
        json_decref(found);
    return status;
}

static levin_status open_shards(safetensors *weights, const char *folder, json_t *names,
                                levin_error *error)
{
    *weights = (safetensors){.path = strdup(folder), .descriptor = -1};
    weights->shards = calloc(json_object_size(names), sizeof *weights->shards);
    if (!weights->path || !weights->shards)
        return out_of_memory(error);
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at)) {
        char path[PATH_MAX];
        LEVIN_TRY(path_join(path, folder, json_object_iter_key(at), error));
        LEVIN_TRY(safetensors_open(&weights->shards[weights->shard_count++], path, error));
    }
    return safetensors_join_shards(weights, error);
}

levin_status model_folder_open_weights(safetensors *weights, const char *folder, levin_error *error)
{
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, folder, MODEL_FOLDER_WEIGHTS, error));
    if (model_folder_has(folder, MODEL_FOLDER_WEIGHTS))
        return safetensors_open(weights, path, error);
    if (!model_folder_has(folder, MODEL_FOLDER_INDEX))
        return levin_fail(error, LEVIN_INVALID,
                          "%s has no weights: neither " MODEL_FOLDER_WEIGHTS
                          " nor " MODEL_FOLDER_INDEX ". Levin reads no other format; transformers' "
                          "save_pretrained converts to this one.",
                          folder);
    json_t *names = NULL;
    LEVIN_TRY(model_folder_list_shards(folder, &names, error));
    const levin_status status = open_shards(weights, folder, names, error);
    json_decref(names);
    if (status != LEVIN_OK)
        safetensors_close(weights);
    return status;
}

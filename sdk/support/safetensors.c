#include "sdk/support/safetensors.h"

#include "sdk/support/files.h"
#include "sdk/support/plural.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LENGTH_BYTES = 8, ALIGNMENT = 64 };

#define METADATA "__metadata__"

static const struct {
    const char *name;
    element_type type;
} dtypes[] = {
    {"F32", {ELEMENT_REAL, 4}},     {"F64", {ELEMENT_REAL, 8}},     {"F16", {ELEMENT_REAL, 2}},
    {"BF16", {ELEMENT_BFLOAT, 2}},  {"I64", {ELEMENT_SIGNED, 8}},   {"I32", {ELEMENT_SIGNED, 4}},
    {"I16", {ELEMENT_SIGNED, 2}},   {"I8", {ELEMENT_SIGNED, 1}},    {"U64", {ELEMENT_UNSIGNED, 8}},
    {"U32", {ELEMENT_UNSIGNED, 4}}, {"U16", {ELEMENT_UNSIGNED, 2}}, {"U8", {ELEMENT_UNSIGNED, 1}},
    {"BOOL", {ELEMENT_BOOLEAN, 1}},
};

static levin_status bad_tensor(const safetensors *file, const char *name, const char *cause,
                               levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID, "%s is damaged: the tensor '%.200s' %s.", file->path,
                      name, cause);
}

/* Fails, naming the actual format if the first bytes identify it. */
static levin_status not_safetensors(const safetensors *file, const char *start, levin_error *error)
{
    const char *hint = "";
    if (memcmp(start, "PK\3\4", 4) == 0 || memcmp(start, "\x80\2", 2) == 0)
        hint = " It looks like a zip or pickle file; write tensors with safetensors' save_file.";
    else if (memcmp(start, "version ", 8) == 0)
        hint = " It looks like a Git LFS pointer; fetch the file with `git lfs pull`.";
    return levin_fail(error, LEVIN_INVALID, "%s is not a safetensors file.%s", file->path, hint);
}

static levin_status read_header_size(safetensors *file, uint64_t *size, levin_error *error)
{
    char start[LENGTH_BYTES + 1];
    if (file->file_size < sizeof start)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is truncated: it is too short for a safetensors file.", file->path);
    LEVIN_TRY(file_read(file->descriptor, file->path, 0, start, sizeof start, error));
    *size = element_bits(start, LENGTH_BYTES, 0);
    if (!start[LENGTH_BYTES] || !strchr("{ \t\r\n", start[LENGTH_BYTES]) || *size == 0)
        return not_safetensors(file, start, error);
    if (*size > SAFETENSORS_MAX_HEADER)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has a header of %" PRIu64 " bytes; the limit is %d MiB.", file->path,
                          *size, SAFETENSORS_MAX_HEADER >> 20);
    file->data_offset = LENGTH_BYTES + *size;
    if (file->data_offset > file->file_size)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is truncated: it has %" PRIu64 " bytes, but its header alone needs "
                          "%" PRIu64 ".",
                          file->path, file->file_size, file->data_offset);
    return LEVIN_OK;
}

static levin_status read_header(safetensors *file, levin_error *error)
{
    uint64_t size = 0;
    LEVIN_TRY(read_header_size(file, &size, error));
    char *text = malloc(size);
    if (!text)
        return out_of_memory(error);
    levin_status status = file_read(file->descriptor, file->path, LENGTH_BYTES, text, size, error);
    json_error_t cause;
    if (status == LEVIN_OK)
        file->header = json_loadb(text, size, JSON_REJECT_DUPLICATES, &cause);
    if (status == LEVIN_OK && !file->header)
        status = levin_fail(error, LEVIN_INVALID, "%s is damaged: at byte %d of its header, %s.",
                            file->path, cause.position, cause.text);
    free(text);
    return status;
}

static int is_size(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static levin_status parse_shape(const safetensors *file, const json_t *shape,
                                safetensors_entry *entry, levin_error *error)
{
    if (!json_is_array(shape))
        return bad_tensor(file, entry->name, "has no shape", error);
    if (json_array_size(shape) > LEVIN_MAX_RANK)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: the tensor '%.200s' has %zu axes; the limit is %d.", file->path,
                          entry->name, json_array_size(shape), LEVIN_MAX_RANK);
    entry->rank = (int32_t)json_array_size(shape);
    entry->count = 1;
    /* The overflow check skips empty axes, so that no partial product can overflow later. */
    int64_t bound = sizeof(double);
    for (int32_t axis = 0; axis < entry->rank; axis++) {
        const json_t *length = json_array_get(shape, (size_t)axis);
        entry->shape[axis] = json_integer_value(length);
        if (!is_size(length) ||
            (entry->shape[axis] > 0 && __builtin_mul_overflow(bound, entry->shape[axis], &bound)))
            return bad_tensor(file, entry->name, "has an impossible shape", error);
        entry->count *= entry->shape[axis];
    }
    return LEVIN_OK;
}

static levin_status parse_entry(const safetensors *file, const json_t *description,
                                safetensors_entry *entry, levin_error *error)
{
    entry->dtype = json_string_value(json_object_get(description, "dtype"));
    if (!entry->dtype)
        return bad_tensor(file, entry->name, "has no dtype", error);
    for (size_t i = 0; i < LEVIN_COUNT(dtypes); i++)
        if (strcmp(entry->dtype, dtypes[i].name) == 0)
            entry->type = dtypes[i].type;
    LEVIN_TRY(parse_shape(file, json_object_get(description, "shape"), entry, error));

    const json_t *offsets = json_object_get(description, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
    if (json_array_size(offsets) != 2 || !is_size(begin) || !is_size(end) ||
        json_integer_value(end) < json_integer_value(begin))
        return bad_tensor(file, entry->name, "has no valid data_offsets", error);
    entry->offset = file->data_offset + (uint64_t)json_integer_value(begin);
    entry->size = (uint64_t)(json_integer_value(end) - json_integer_value(begin));
    if (entry->type.kind && entry->size != (uint64_t)entry->count * entry->type.size)
        return levin_fail(error, LEVIN_INVALID,
                          "%s is damaged: the tensor '%.200s' has %" PRId64 " value%s of %s in "
                          "%" PRIu64 " byte%s.",
                          file->path, entry->name, entry->count, plural(entry->count), entry->dtype,
                          entry->size, plural((int64_t)entry->size));
    return LEVIN_OK;
}

static levin_status parse_entries(safetensors *file, levin_error *error)
{
    file->entries = calloc(json_object_size(file->header) + 1, sizeof *file->entries);
    if (!file->entries)
        return out_of_memory(error);
    for (void *at = json_object_iter(file->header); at;
         at = json_object_iter_next(file->header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, METADATA) == 0)
            continue;
        safetensors_entry *entry = &file->entries[file->count++];
        entry->name = name;
        LEVIN_TRY(parse_entry(file, json_object_iter_value(at), entry, error));
    }
    return LEVIN_OK;
}

static int by_position(const void *first, const void *second)
{
    const safetensors_entry *a = first, *b = second;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

static int by_name(const void *first, const void *second)
{
    const safetensors_entry *a = first, *b = second;
    return strcmp(a->name, b->name);
}

static levin_status check_coverage(safetensors *file, levin_error *error)
{
    qsort(file->entries, file->count, sizeof *file->entries, by_position);
    uint64_t end = file->data_offset;
    for (size_t i = 0; i < file->count; i++) {
        const safetensors_entry *entry = &file->entries[i];
        if (entry->offset != end)
            return bad_tensor(file, entry->name,
                              entry->offset < end ? "overlaps another" : "follows a gap", error);
        end += entry->size;
    }
    if (end != file->file_size)
        return levin_fail(
            error, LEVIN_INVALID,
            "%s is %s: it has %" PRIu64 " bytes, but its header describes %" PRIu64 ".", file->path,
            end > file->file_size ? "truncated" : "damaged", file->file_size, end);
    return LEVIN_OK;
}

levin_status safetensors_open(safetensors *file, const char *path, levin_error *error)
{
    LEVIN_TRY(file_open(path, &file->descriptor, &file->file_size, error));
    return safetensors_adopt(file, file->descriptor, file->file_size, path, error);
}

levin_status safetensors_adopt(safetensors *file, int descriptor, uint64_t size, const char *path,
                               levin_error *error)
{
    file->descriptor = descriptor;
    file->file_size = size;
    file->path = strdup(path);
    if (!file->path) {
        close(file->descriptor);
        return out_of_memory(error);
    }
    levin_status status = read_header(file, error);
    if (status == LEVIN_OK)
        status = parse_entries(file, error);
    if (status == LEVIN_OK)
        status = check_coverage(file, error);
    if (status == LEVIN_OK)
        qsort(file->entries, file->count, sizeof *file->entries, by_name);
    else
        safetensors_close(file);
    return status;
}

levin_status safetensors_join_shards(safetensors *file, levin_error *error)
{
    const safetensors *end = file->shards + file->shard_count;
    size_t count = 0;
    for (const safetensors *shard = file->shards; shard < end; shard++)
        count += shard->count;
    file->entries = calloc(count + 1, sizeof *file->entries);
    if (!file->entries)
        return out_of_memory(error);
    for (const safetensors *shard = file->shards; shard < end; shard++) {
        file->file_size += shard->file_size;
        for (size_t i = 0; i < shard->count; i++) {
            file->entries[file->count] = shard->entries[i];
            file->entries[file->count++].shard = shard;
        }
    }
    qsort(file->entries, count, sizeof *file->entries, by_name);
    for (const safetensors_entry *entry = file->entries + 1; entry < file->entries + count; entry++)
        if (by_name(entry - 1, entry) == 0)
            return levin_fail(error, LEVIN_INVALID, "the tensor '%.200s' is both in %s and in %s.",
                              entry->name, entry[-1].shard->path, entry->shard->path);
    return LEVIN_OK;
}

static void release(const safetensors *file)
{
    if (file->path && file->descriptor >= 0)
        close(file->descriptor);
    free(file->path);
    free(file->entries);
    json_decref(file->header);
}

void safetensors_close(safetensors *file)
{
    for (size_t i = 0; i < file->shard_count; i++)
        release(&file->shards[i]);
    free(file->shards);
    release(file);
    *file = (safetensors){0};
}

const safetensors_entry *safetensors_find(const safetensors *file, const char *name)
{
    const safetensors_entry key = {.name = name};
    return file->count ? bsearch(&key, file->entries, file->count, sizeof key, by_name) : NULL;
}

const char *safetensors_metadata(const safetensors *file, const char *key)
{
    return json_string_value(json_object_get(json_object_get(file->header, METADATA), key));
}

levin_status safetensors_read_floats(const safetensors *file, const safetensors_entry *entry,
                                     float *values, levin_error *error)
{
    file = entry->shard ? entry->shard : file;
    if (!entry->type.kind)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: the tensor '%.200s' is of type %.20s, which Levin does not read. "
                          "Save it as F32, F16 or BF16.",
                          file->path, entry->name, entry->dtype);
    if (element_is_float(entry->type))
        return file_read(file->descriptor, file->path, entry->offset, values, entry->size, error);
    char chunk[1 << 15];
    for (uint64_t done = 0; done < entry->size; done += sizeof chunk) {
        const size_t size = entry->size - done < sizeof chunk ? entry->size - done : sizeof chunk;
        LEVIN_TRY(
            file_read(file->descriptor, file->path, entry->offset + done, chunk, size, error));
        elements_to_floats(entry->type, chunk, (int64_t)(size / entry->type.size),
                           values + done / entry->type.size);
    }
    return LEVIN_OK;
}

/* NULL if the format has no such type. */
static const char *dtype_of(element_type type)
{
    for (size_t i = 0; i < LEVIN_COUNT(dtypes); i++)
        if (element_types_equal(type, dtypes[i].type))
            return dtypes[i].name;
    return NULL;
}

static levin_status read_booleans(const safetensors *file, const safetensors_entry *entry,
                                  uint8_t *values, levin_error *error)
{
    float *numbers = calloc((size_t)entry->count + 1, sizeof *numbers);
    if (!numbers)
        return out_of_memory(error);
    const levin_status status = safetensors_read_floats(file, entry, numbers, error);
    for (int64_t i = 0; i < entry->count; i++)
        values[i] = numbers[i] != 0;
    free(numbers);
    return status;
}

levin_status safetensors_read(const safetensors *file, const safetensors_entry *entry, int32_t type,
                              void *values, levin_error *error)
{
    file = entry->shard ? entry->shard : file;
    if (type == LEVIN_F32)
        return safetensors_read_floats(file, entry, values, error);
    if (type == LEVIN_BOOL)
        return read_booleans(file, entry, values, error);
    if (!element_types_equal(entry->type, element_of(type)))
        return levin_fail(error, LEVIN_INVALID,
                          "%s: the tensor '%.200s' is of type %.20s, but the model's is %s.",
                          file->path, entry->name, entry->dtype, dtype_of(element_of(type)));
    return file_read(file->descriptor, file->path, entry->offset, values, entry->size, error);
}

/* Returns 0, or -1 as Jansson does. */
static int add_header_entry(json_t *root, const safetensors_entry *entry, json_int_t *offset)
{
    json_t *shape = json_array();
    json_int_t size = entry->type.size;
    int failed = 0;
    for (int32_t axis = 0; axis < entry->rank; axis++) {
        failed |= json_array_append_new(shape, json_integer(entry->shape[axis]));
        size *= entry->shape[axis];
    }
    json_t *description = json_pack("{s:s,s:o,s:[I,I]}", "dtype", dtype_of(entry->type), "shape",
                                    shape, "data_offsets", *offset, *offset + size);
    *offset += size;
    return failed | json_object_set_new(root, entry->name, description);
}

static levin_status append_padded(const char *text, buffer *header, levin_error *error)
{
    const size_t length = strlen(text);
    const size_t padding = (ALIGNMENT - (LENGTH_BYTES + length) % ALIGNMENT) % ALIGNMENT;
    const uint64_t size = length + padding;
    if (size > SAFETENSORS_MAX_HEADER)
        return levin_fail(error, LEVIN_FAILED,
                          "a safetensors header of %" PRIu64 " bytes is past the limit of %d MiB.",
                          size, SAFETENSORS_MAX_HEADER >> 20);
    uint8_t prefix[LENGTH_BYTES];
    for (int i = 0; i < LENGTH_BYTES; i++)
        prefix[i] = (uint8_t)(size >> 8 * i);
    LEVIN_TRY(buffer_append(header, prefix, sizeof prefix, error));
    return buffer_printf(header, error, "%s%*s", text, (int)padding, "");
}

levin_status safetensors_header(const safetensors_entry *entries, size_t count, json_t *metadata,
                                buffer *header, levin_error *error)
{
    json_t *root = json_object();
    if (!root || (metadata && json_object_set(root, METADATA, metadata) != 0)) {
        json_decref(root);
        return out_of_memory(error);
    }
    levin_status status = LEVIN_OK;
    json_int_t offset = 0;
    for (size_t i = 0; i < count && status == LEVIN_OK; i++)
        if (json_object_get(root, entries[i].name) ||
            add_header_entry(root, &entries[i], &offset) != 0)
            status =
                levin_fail(error, LEVIN_FAILED,
                           "cannot save the tensor '%.200s': names must be distinct, and UTF-8.",
                           entries[i].name);
    char *text = status == LEVIN_OK ? json_dumps(root, JSON_COMPACT) : NULL;
    if (status == LEVIN_OK)
        status = text ? append_padded(text, header, error) : out_of_memory(error);
    free(text);
    json_decref(root);
    return status;
}

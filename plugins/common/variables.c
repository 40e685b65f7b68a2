#include "plugins/common/variables.h"
#include "sdk/support/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *variable_text(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

const char *variable_either(const char *preferred, const char *other)
{
    return variable_text(preferred) ? preferred : other;
}

levin_status variable_require(const char *name, const char *because, levin_error *error)
{
    if (!variable_text(name))
        return levin_fail(error, LEVIN_INVALID, "%s is not set, but %s calls for it.", name,
                          because);
    return LEVIN_OK;
}

static levin_status read_in_range(const char *name, int64_t least, int64_t most, int64_t *value,
                                  levin_error *error)
{
    const char *text = variable_text(name);
    if (!text)
        return LEVIN_OK;
    char *end = NULL;
    errno = 0;
    const int64_t number = strtoll(text, &end, 10);
    if (*end || errno != 0 || number < least || number > most)
        return levin_fail(error, LEVIN_INVALID,
                          "%s=%.100s is not a whole number from %" PRId64 " to %" PRId64 ".", name,
                          text, least, most);
    *value = number;
    return LEVIN_OK;
}

levin_status variable_int64(const char *name, int64_t least, int64_t *value, levin_error *error)
{
    return read_in_range(name, least, INT64_MAX, value, error);
}

static levin_status read_int32(const char *name, int32_t least, int32_t most, int32_t *value,
                               levin_error *error)
{
    int64_t wide = *value;
    LEVIN_TRY(read_in_range(name, least, most, &wide, error));
    *value = (int32_t)wide;
    return LEVIN_OK;
}

levin_status variable_number(const char *name, int32_t least, int32_t *value, levin_error *error)
{
    return read_int32(name, least, 1 << 20, value, error);
}

levin_status variable_port(const char *name, int32_t *port, levin_error *error)
{
    return read_int32(name, 1, UINT16_MAX, port, error);
}

levin_status variable_index_and_count(const char *index_name, const char *count_name,
                                      int32_t *index, int32_t *count, levin_error *error)
{
    LEVIN_TRY(variable_number(index_name, 0, index, error));
    LEVIN_TRY(variable_number(count_name, 1, count, error));
    if (variable_text(count_name) && *index >= *count)
        return levin_fail(error, LEVIN_INVALID, "%s=%d contradicts %s=%d: it must be below that.",
                          index_name, *index, count_name, *count);
    return LEVIN_OK;
}

levin_status variable_at_most(const char *name, const char *limit_name, levin_error *error)
{
    int32_t value = 0;
    int32_t limit = INT32_MAX;
    LEVIN_TRY(variable_number(name, 0, &value, error));
    LEVIN_TRY(variable_number(limit_name, 0, &limit, error));
    if (value > limit)
        return levin_fail(error, LEVIN_INVALID, "%s=%d contradicts %s=%d: it cannot be more.", name,
                          value, limit_name, limit);
    return LEVIN_OK;
}

levin_status variable_file(const char *name, buffer *text, levin_error *error)
{
    levin_error cause;
    const levin_sink sink = buffer_sink(text);
    if (file_read_all(variable_text(name), &sink, &cause) != LEVIN_OK)
        return levin_fail(error, LEVIN_INVALID, "%s: %s", name, cause.message);
    return buffer_append(text, "", 0, error);
}

levin_status task_read_master(levin_task *task, levin_error *error)
{
    if (variable_text("MASTER_ADDR"))
        task->main_address = variable_text("MASTER_ADDR");
    return variable_port("MASTER_PORT", &task->main_port, error);
}

levin_status task_read_torch_variables(levin_task *task, levin_error *error)
{
    LEVIN_TRY(variable_index_and_count("RANK", "WORLD_SIZE", &task->rank, &task->size, error));
    LEVIN_TRY(variable_index_and_count("LOCAL_RANK", "LOCAL_WORLD_SIZE", &task->local_rank,
                                       &task->local_size, error));
    LEVIN_TRY(variable_index_and_count("LOCAL_RANK", "WORLD_SIZE", &task->local_rank, &task->size,
                                       error));
    LEVIN_TRY(variable_at_most("LOCAL_WORLD_SIZE", "WORLD_SIZE", error));
    return task_read_master(task, error);
}

int task_is_started_by_hand(void)
{
    return variable_text("RANK") && variable_text("WORLD_SIZE");
}

levin_status task_read_by_hand(levin_task *task, levin_error *error)
{
    task->launched = 1;
    task->reason = "RANK and WORLD_SIZE are set";
    LEVIN_TRY(task_read_torch_variables(task, error));
    LEVIN_TRY(variable_number("NODE_RANK", 0, &task->node_rank, error));
    return task_require_master(task, "WORLD_SIZE", error);
}

levin_status task_require_master(const levin_task *task, const char *because, levin_error *error)
{
    if (task->size == 1)
        return LEVIN_OK;
    LEVIN_TRY(variable_require("MASTER_ADDR", because, error));
    return variable_require("MASTER_PORT", because, error);
}

int is_same_host(const char *a, const char *b)
{
    const size_t shorter = strlen(a) < strlen(b) ? strlen(a) : strlen(b);
    return strncmp(a, b, shorter) == 0 && (!a[shorter] || a[shorter] == '.') &&
           (!b[shorter] || b[shorter] == '.');
}

void task_assign_store(levin_task *task, int is_on_main_host)
{
    if (task->rank == 0)
        task->store_served = !is_on_main_host;
    else
        task->serves_store = is_on_main_host && task->local_rank == 0;
}

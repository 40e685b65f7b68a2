/* An environment, for a launcher that gives each task @UPPER@_RANK and @UPPER@_SIZE:
 *
 *     @UPPER@_SIZE=2 @UPPER@_RANK=1 levin fit &
 *     @UPPER@_SIZE=2 @UPPER@_RANK=0 levin fit
 *
 * Put in your launcher's variables. The fields are explained in <levin/environment.h>. */
#include <levin/environment.h>
#include <stdlib.h>

/* Leaves `*value` alone if the variable is not set. */
static levin_status read_number(const char *name, long low, long high, int32_t *value,
                                levin_error *error)
{
    const char *text = getenv(name);
    if (!text)
        return LEVIN_OK;
    char *end = NULL;
    const long number = strtol(text, &end, 10);
    if (end == text || *end || number < low || number > high)
        return levin_fail(error, LEVIN_INVALID, "%s is '%s', not a number from %ld to %ld.", name,
                          text, low, high);
    *value = (int32_t)number;
    return LEVIN_OK;
}

static int32_t detect(void *self)
{
    (void)self;
    return getenv("@UPPER@_RANK") && getenv("@UPPER@_SIZE");
}

static levin_status describe(void *self, levin_task *task, levin_error *error)
{
    if (!detect(self))
        return levin_fail(error, LEVIN_INVALID, "@UPPER@_RANK and @UPPER@_SIZE are not both set.");
    task->launched = 1;
    task->reason = "@UPPER@_RANK is set";
    LEVIN_TRY(read_number("@UPPER@_SIZE", 1, 65536, &task->size, error));
    LEVIN_TRY(read_number("@UPPER@_RANK", 0, task->size - 1, &task->rank, error));

    /* This launcher starts all tasks on one machine. */
    task->node_count = 1;
    task->local_size = task->size;
    task->local_rank = task->rank;

    task->store = "tcp";
    task->main_address = getenv("MASTER_ADDR") ? getenv("MASTER_ADDR") : "127.0.0.1";
    task->main_port = 29500;
    return read_number("MASTER_PORT", 1, 65535, &task->main_port, error);
}

static const levin_environment table = {
    .struct_size = sizeof table, .detect = detect, .describe = describe};

static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};

/* Of the environments that detect their launcher, the one of highest priority wins. */
LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "@NAME@", "", "0.1", 15, "Tasks on one machine");

/* A callback that does, on one rank and at an exact step, what tests cannot time from outside. */
#include <levin/callback.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static int64_t number(const levin_host *host, const char *name)
{
    return host->option(host, name)->integer;
}

/* Rank r gives r thousand bytes of the value r, so rank 0 gives none. */
static levin_status gather(const levin_host *host, levin_error *error)
{
    const levin_run *run = host->run;
    const size_t size = (size_t)run->rank * 1000;
    char *mine = malloc(size + 1);
    if (!mine)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    memset(mine, run->rank, size);
    const levin_bytes *all = NULL;
    const levin_status status = host->gather(host, (levin_bytes){mine, size}, &all, error);
    free(mine);
    LEVIN_TRY(status);
    LEVIN_TRY(host->log(host, "receivers", all ? run->world_size : 0, 1, error));
    for (int32_t rank = 0; all && rank < run->world_size; rank++) {
        char name[32];
        double sum = 0;
        for (uint64_t i = 0; i < all[rank].size; i++)
            sum += ((const char *)all[rank].data)[i];
        (void)snprintf(name, sizeof name, "gathered_%d", rank);
        LEVIN_TRY(host->log(host, name, sum, 1, error));
    }
    return LEVIN_OK;
}

static levin_status log_by_rank(const levin_host *host, levin_error *error)
{
    const levin_run *run = host->run;
    char name[32];
    (void)snprintf(name, sizeof name, "only_%d", run->rank);
    LEVIN_TRY(host->log(host, name, 10 + run->rank, 1, error));
    LEVIN_TRY(host->log(host, "mean_step", (double)run->step, 1, error));
    return host->log(host, "mean_rank", run->rank * (run->rank + 1), run->rank + 1, error);
}

static levin_status set_option(const levin_host *host, levin_error *error)
{
    const levin_value *pair = host->option(host, "set");
    return pair->count == 2
               ? host->set_option(host, pair->items[0].text, pair->items[1].text, error)
               : LEVIN_OK;
}

static levin_status check(void *self, levin_error *error)
{
    return number(self, "step") < 0 ? set_option(self, error) : LEVIN_OK;
}

static levin_status on_event(void *self, const levin_event *event, levin_error *error)
{
    const levin_host *host = self;
    const levin_run *run = host->run;
    if (event->kind == LEVIN_EVENT_STEP_END && number(host, "log"))
        LEVIN_TRY(log_by_rank(host, error));
    if (event->kind == LEVIN_EVENT_END && number(host, "gather"))
        LEVIN_TRY(gather(host, error));
    if (event->kind == LEVIN_EVENT_END && number(host, "save"))
        LEVIN_TRY(host->save_as(host, "final.safetensors", error));

    const int now =
        number(host, "in-pass")
            ? event->kind == LEVIN_EVENT_PASS_BATCH && run->step == number(host, "step")
            : event->kind == LEVIN_EVENT_STEP_BEGIN && run->step + 1 == number(host, "step");
    if (!now || run->rank != number(host, "rank"))
        return LEVIN_OK;
    LEVIN_TRY(set_option(host, error));
    host->request(host, (int32_t)number(host, "request"));
    if (number(host, "signal") && raise((int)number(host, "signal")) != 0)
        return levin_fail(error, LEVIN_FAILED, "cannot raise the signal.");
    return LEVIN_OK;
}

static const levin_option options[] = {
    {"step", LEVIN_OPTION_INTEGER, "-1", "The step during which to act"},
    {"in-pass", LEVIN_OPTION_BOOLEAN, "false", "Act in the validation after that step instead"},
    {"rank", LEVIN_OPTION_INTEGER, "0", "The rank that acts"},
    {"signal", LEVIN_OPTION_INTEGER, "0", "The signal to raise"},
    {"request", LEVIN_OPTION_INTEGER, "0", "The LEVIN_REQUEST bits to ask for"},
    {"log", LEVIN_OPTION_BOOLEAN, "false", "Log other names on each rank, at every step"},
    {"gather", LEVIN_OPTION_BOOLEAN, "false", "Gather bytes at the end, and log what arrived"},
    {"set", LEVIN_OPTION_TEXT | LEVIN_OPTION_LIST, NULL,
     "An option and its value, to set at that step, or without one when the run is created"},
    {"save", LEVIN_OPTION_BOOLEAN, "false", "Save final.safetensors at the end"},
};

static const levin_callback table = {
    .struct_size = sizeof table, .check = check, .event = on_event};
static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "meddler", "", "1.0", 0, "For the trainer's tests");

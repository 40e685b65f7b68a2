/* A callback that uses every way to reach the run's tensors, for tests that repeat it in NumPy. */
#include <levin/callback.h>
#include <stdlib.h>

static const levin_value *option(const levin_host *host, const char *name)
{
    return host->option(host, name);
}

static uint32_t states(void *self, const char *names[LEVIN_MAX_STATES])
{
    const levin_value *given = option(self, "state");
    for (uint32_t i = 0; i < given->count; i++)
        names[i] = given->items[i].text;
    return given->count;
}

static levin_status updated(void *self, const levin_update *update, levin_error *error)
{
    const int64_t prune = update->parameter == 0 ? option(self, "prune")->integer : 0;
    (void)error;
    for (int64_t i = 0; i < update->count; i++) {
        update->states[0][i] += update->gradients[i] * *update->gradient_scale;
        if (prune && (update->offset + i) % prune == 0)
            update->weights[i] = 0;
    }
    return LEVIN_OK;
}

/* Logs the tensor's sum, and halves it. */
static levin_status halve(const levin_host *host, float *values, int64_t count, levin_error *error)
{
    const char *name = option(host, "halve")->text;
    double sum = 0;
    LEVIN_TRY(host->read_tensor(host, name, values, count, error));
    for (int64_t i = 0; i < count; i++) {
        sum += values[i];
        values[i] /= 2;
    }
    LEVIN_TRY(host->log(host, "sum", sum, 1, error));
    if (option(host, "read-only")->integer)
        return LEVIN_OK;
    return host->write_tensor(host, name, values, count, error);
}

static levin_status on_event(void *self, const levin_event *event, levin_error *error)
{
    const levin_host *host = self;
    if (event->kind == option(host, "rate-event")->integer && option(host, "rate")->text &&
        host->run->step % 2 == 1)
        return host->set_learning_rate(host, option(host, "rate")->real, error);
    if (event->kind != LEVIN_EVENT_EPOCH_END || !option(host, "halve")->text)
        return LEVIN_OK;
    const int64_t count = option(host, "count")->integer;
    float *values = malloc((size_t)count * sizeof *values);
    const levin_status status = values ? halve(host, values, count, error)
                                       : levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    free(values);
    return status;
}

static const levin_option options[] = {
    {"state", LEVIN_OPTION_TEXT | LEVIN_OPTION_LIST, "gradient_sum",
     "One to four names; the first is the sum of all gradients", NULL},
    {"prune", LEVIN_OPTION_INTEGER, "0", "Keep every Nth weight of the first parameter at 0", NULL},
    {"halve", LEVIN_OPTION_TEXT, NULL, "Halve this tensor after each epoch", NULL},
    {"count", LEVIN_OPTION_INTEGER, "1", "Its size", "[1,)"},
    {"read-only", LEVIN_OPTION_BOOLEAN, "false", "Only log its sum", NULL},
    {"rate", LEVIN_OPTION_REAL, NULL, "The learning rate of every second step", NULL},
    {"rate-event", LEVIN_OPTION_INTEGER, "2", "The event at which to set it", NULL},
};

static const levin_callback table = {
    .struct_size = sizeof table, .event = on_event, .states = states, .updated = updated};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "tensor_user", "", "1.0", 0, "Uses the run's tensors");

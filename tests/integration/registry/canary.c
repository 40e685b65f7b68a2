/* A callback that tells when any of its code has run, by making the file `loaded`, and that logs
 * its option `number`. The tests make other plugins from it by changing its note. */
#include <levin/callback.h>

__attribute__((constructor)) static void leave_a_trace(void)
{
    FILE *file = fopen("loaded", "w");
    if (file)
        (void)fclose(file);
}

static const levin_option options[] = {
    {"number", LEVIN_OPTION_REAL, "7.000", "The value to log", "[0,100)"},
};

static levin_status on_event(void *self, const levin_event *event, levin_error *error)
{
    const levin_host *host = self;
#ifdef UNRESOLVED
    extern void defined_nowhere(void);
    defined_nowhere();
#endif
    if (event->kind != LEVIN_EVENT_LOG)
        return LEVIN_OK;
    return host->log(host, "number", host->option(host, "number")->real, 1, error);
}

static const levin_callback table = {.struct_size = sizeof table, .event = on_event};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table};

#ifdef FOREIGN
LEVIN_EXPORT const levin_plugin *some_function(void)
{
    return &plugin;
}
#else
LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "canary", "yellow_bird", "0.3", 0, "Logs a number");
#endif

/* A callback that appends each row of predictions, and then its targets, to a file for its rank. */
#include <levin/callback.h>

static void print_row(FILE *file, const levin_tensor *tensor, int64_t row)
{
    const float *values = (const float *)tensor->data + row * tensor->strides[0];
    for (int64_t i = 0; i < tensor->strides[0]; i++)
        (void)fprintf(file, " %.9g", values[i]);
}

static levin_status on_event(void *self, const levin_event *event, levin_error *error)
{
    const levin_run *run = ((const levin_host *)self)->run;
    if (!event->predictions || event->part != LEVIN_PART_TEST)
        return LEVIN_OK;
    char path[32];
    (void)snprintf(path, sizeof path, "rows-%d.txt", run->rank);
    FILE *file = fopen(path, "a");
    if (!file)
        return levin_fail(error, LEVIN_FAILED, "cannot open %s.", path);
    for (int64_t row = 0; row < event->predictions->shape[0]; row++) {
        (void)fprintf(file, "%d", (int)event->batch);
        print_row(file, event->predictions, row);
        print_row(file, event->targets, row);
        (void)fputc('\n', file);
    }
    return fclose(file) == 0 ? LEVIN_OK : levin_fail(error, LEVIN_FAILED, "cannot write %s.", path);
}

static const levin_callback table = {
    .struct_size = sizeof table, .event = on_event, .flags = LEVIN_CALLBACK_PREDICTIONS};

static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "prediction_reader", "", "1.0", 0, "Writes predictions");

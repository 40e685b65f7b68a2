/* Prints the model's parameters on rank 0's standard error when the run starts. */
#include <config.h>
#include <inttypes.h>
#include <levin/callback.h>
#include <string.h>

enum { COUNT_BYTES = 32, SHAPE_BYTES = LEVIN_MAX_RANK * 24 };

/* Formats a count with commas between the thousands, in any locale. */
static const char *format_count(int64_t count, char text[COUNT_BYTES])
{
    char *start = text + COUNT_BYTES - 1;
    *start = '\0';
    for (int digits = 0; digits == 0 || count > 0; digits++, count /= 10) {
        if (digits > 0 && digits % 3 == 0)
            *--start = ',';
        *--start = (char)('0' + count % 10);
    }
    return start;
}

/* Prints a parameter's line, and returns its number of weights. */
static int64_t print_parameter(const levin_parameter *parameter, int name_width)
{
    char shape[SHAPE_BYTES] = "", text[COUNT_BYTES];
    int64_t count = 1;
    for (int32_t axis = 0; axis < parameter->rank; axis++) {
        const size_t used = strlen(shape);
        (void)snprintf(shape + used, sizeof shape - used, "%s%" PRId64, axis ? " x " : "",
                       parameter->shape[axis]);
        count *= parameter->shape[axis];
    }
    (void)fprintf(stderr, "%-*s  %-20s %14s%s\n", name_width, parameter->name, shape,
                  format_count(count, text),
                  parameter->flags & LEVIN_PARAMETER_FROZEN     ? "  frozen"
                  : parameter->flags & LEVIN_PARAMETER_NO_DECAY ? "  no decay"
                                                                : "");
    return count;
}

static levin_status on_event(void *self, const levin_event *event, levin_error *error)
{
    const levin_host *host = self;
    (void)error;
    if (event->kind != LEVIN_EVENT_START || host->run->rank != 0)
        return LEVIN_OK;
    size_t width = strlen("Parameter");
    for (uint32_t index = 0; index < event->parameter_count; index++)
        if (strlen(event->parameters[index]->name) > width)
            width = strlen(event->parameters[index]->name);

    (void)fprintf(stderr, "%-*s  %-20s %14s\n", (int)width, "Parameter", "Shape", "Weights");
    int64_t all = 0, frozen = 0;
    for (uint32_t index = 0; index < event->parameter_count; index++) {
        const int64_t count = print_parameter(event->parameters[index], (int)width);
        all += count;
        frozen += event->parameters[index]->flags & LEVIN_PARAMETER_FROZEN ? count : 0;
    }
    char texts[3][COUNT_BYTES];
    (void)fprintf(stderr, "%s weights (%.1f MiB): %s trainable, %s frozen\n",
                  format_count(all, texts[0]), (double)all * sizeof(float) / (1 << 20),
                  format_count(all - frozen, texts[1]), format_count(frozen, texts[2]));
    return LEVIN_OK;
}

static const levin_callback table = {.struct_size = sizeof table, .event = on_event};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "model_summary", "", PACKAGE_VERSION, 0,
             "Prints the model's parameters and their sizes");

/* Logs parameters and metrics to an MLflow tracking server. Only wrong options fail a run; the
 * server's faults become warnings. */
#include "plugins/common/plugin.h"
#include "plugins/loggers/mlflow/sender.h"

#include <config.h>
#include <errno.h>
#include <inttypes.h>
#include <levin/logger.h>
#include <string.h>
#include <sys/random.h>

/* The longest value of a parameter that every version of MLflow takes. */
enum { MAX_VALUE_BYTES = 500 };

typedef struct mlflow_logger {
    const levin_host *host;
    const char *uri;
    double timeout;
    const char *status; /* With which the run is to end. */
    tracked_run run;
    sender *sender;
} mlflow_logger;

static levin_status note_hyperparameters(void *opaque, const levin_hyperparameter *list,
                                         uint32_t count, levin_error *error)
{
    const mlflow_logger *self = opaque;
    for (const levin_hyperparameter *each = list; each < list + count; each++) {
        char name[NAME_SIZE];
        name_for_mlflow(name, each->name);
        size_t length = strnlen(each->text, MAX_VALUE_BYTES);
        while (((unsigned char)each->text[length] & 0xc0) == 0x80) /* Within a character. */
            length--;
        if (json_object_set_new(self->run.parameters, name, json_stringn(each->text, length)) != 0)
            return out_of_memory(error);
    }
    return LEVIN_OK;
}

static levin_status open_log(void *opaque, levin_error *error)
{
    mlflow_logger *self = opaque;
    if (!self->run.key[0]) {
        uint64_t bits[2];
        if (getentropy(bits, sizeof bits) != 0)
            return levin_fail(error, LEVIN_FAILED, "cannot draw a key for MLflow: %s.",
                              strerror(errno));
        (void)snprintf(self->run.key, RUN_KEY_SIZE, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    }
    return sender_start(&self->sender, self->host, &self->run, self->uri, error);
}

static void add_point(const mlflow_logger *self, const char *name, double value, int64_t step)
{
    metric_point point = {value, step, unix_milliseconds()};
    name_for_mlflow(point.name, name);
    sender_add(self->sender, &point);
}

static levin_status write_record(void *opaque, const levin_record *record, levin_error *error)
{
    (void)error;
    add_point(opaque, "epoch", (double)record->epoch, record->step);
    for (uint32_t i = 0; i < record->count; i++)
        if (record->metrics[i].weight != 0)
            add_point(opaque, record->metrics[i].name, record->metrics[i].value, record->step);
    return LEVIN_OK;
}

/* The wait for the server is left to `destroy`, where no other rank waits for this one. */
static void finish(void *opaque, int32_t stopped)
{
    ((mlflow_logger *)opaque)->status = stopped ? "KILLED" : "FINISHED";
}

static levin_status save_state(void *opaque, const levin_sink *sink, levin_error *error)
{
    const char *key = ((const mlflow_logger *)opaque)->run.key;
    return sink->write(sink->context, key, strlen(key), error);
}

static levin_status load_state(void *opaque, levin_bytes state, levin_error *error)
{
    char *key = ((mlflow_logger *)opaque)->run.key;
    (void)error;
    if (state.size == RUN_KEY_SIZE - 1)
        memcpy(key, state.data, state.size);
    /* The key becomes part of a search filter. */
    if (strspn(key, "0123456789abcdef") != RUN_KEY_SIZE - 1)
        key[0] = '\0';
    return LEVIN_OK;
}

static const char *option_or_variable(const levin_host *host, const char *option, const char *name)
{
    const char *text = host->option(host, option)->text;
    text = text ? text : getenv(name);
    return text && *text ? text : NULL;
}

static levin_status check_settings(const mlflow_logger *self, levin_error *error)
{
    if (!self->uri)
        return levin_fail(error, LEVIN_INVALID,
                          "the mlflow logger needs a server. Give --mlflow.uri=http://HOST:PORT, "
                          "or set MLFLOW_TRACKING_URI.");
    if (strncmp(self->uri, "http://", 7) != 0 && strncmp(self->uri, "https://", 8) != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--mlflow.uri or MLFLOW_TRACKING_URI must start with http:// or "
                          "https://. For a folder or a database, start `mlflow server` on it.");
    json_t *names = json_pack("[ss?]", self->run.experiment, self->run.name);
    const bool are_text = names != NULL;
    json_decref(names);
    return are_text ? LEVIN_OK
                    : levin_fail(error, LEVIN_INVALID,
                                 "the names of MLflow's experiment and run must be UTF-8.");
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    mlflow_logger *self = *created = calloc(1, sizeof *self);
    if (!self || !(self->run.parameters = json_object()))
        return out_of_memory(error);
    const char *experiment = option_or_variable(host, "experiment", "MLFLOW_EXPERIMENT_NAME"),
               *name = host->option(host, "run-name")->text;
    self->host = host;
    self->uri = option_or_variable(host, "uri", "MLFLOW_TRACKING_URI");
    self->timeout = host->option(host, "timeout")->real;
    self->status = "FAILED";
    self->run.experiment = experiment ? experiment : "Default";
    self->run.name = name ? name : host->run_option(host, "name")->text;
    return check_settings(self, error);
}

static void destroy(void *opaque)
{
    mlflow_logger *self = opaque;
    sender_stop(self->sender, self->status, self->timeout);
    tracked_run_free(&self->run);
    free(self);
}

static const levin_option options[] = {
    {"uri", LEVIN_OPTION_TEXT, NULL, "The tracking server (default: MLFLOW_TRACKING_URI)", NULL},
    {"experiment", LEVIN_OPTION_TEXT, NULL,
     "Created if it is missing (default: MLFLOW_EXPERIMENT_NAME, or else Default)", NULL},
    {"run-name", LEVIN_OPTION_TEXT, NULL, "The run's name in MLflow (default: --name)", NULL},
    {"timeout", LEVIN_OPTION_DURATION, "5", "How long the end of a run waits for a silent server",
     "[0,3600]"},
};

static const levin_logger table = {.struct_size = sizeof table,
                                   .open = open_log,
                                   .write = write_record,
                                   .hyperparameters = note_hyperparameters,
                                   .finish = finish};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = destroy,
              .save_state = save_state, .load_state = load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_LOGGER, "mlflow", "", PACKAGE_VERSION, 0,
             "Parameters and metrics on an MLflow tracking server");

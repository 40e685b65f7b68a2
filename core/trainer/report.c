/* A run's result, as the JSON of --json. A rank writes it to a file, followed by a zero byte
 * and its answer, since the caller may be another process. */
#include "core/config/json.h"
#include "core/config/paths.h"
#include "core/trainer/stages.h"
#include "sdk/support/files.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char FILE_NAME[] = "the result of the run";

/* getrusage would count the memory of whatever program this process was before its exec. */
static double peak_resident_mib(void)
{
    FILE *status = fopen("/proc/self/status", "re");
    double peak = NAN;
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "VmHWM:", 6) == 0)
            peak = (double)strtoll(line + 6, NULL, 10) / 1024;
    if (status)
        (void)fclose(status);
    return peak;
}

static json_t *describe_choice(const selection *self, const char *collective)
{
    return json_pack("{sosososo si}", "strategy", json_text(self->strategy), "environment",
                     json_text(self->environment ? self->environment->identity->name : NULL),
                     "accelerator", json_text(self->accelerator), "collective",
                     json_text(collective), "world_size", self->placement.world_size);
}

static json_t *describe_metrics(const rank_state *self)
{
    json_t *json =
        json_pack("{snsnsnsnsn}", "train_loss", "val_loss", "val_acc", "test_loss", "test_acc");
    for (size_t i = 0; i < metrics_count(&self->log.latest); i++) {
        const metric *item = metrics_at(&self->log.latest, i);
        json_put(&json, item->name, json_measure(item->sum / item->weight));
    }
    return json;
}

static json_t *count_or_null(int64_t count)
{
    return count > 0 ? json_integer(count) : json_null();
}

static json_t *describe_run(const rank_state *self, const levin_bytes *peaks)
{
    json_t *memory = json_array();
    for (int32_t rank = 0; peaks && rank < self->run.world_size; rank++) {
        double peak = NAN;
        memcpy(&peak, peaks[rank].data, sizeof peak);
        json_array_append_new(memory, json_measure(peak));
    }
    const int64_t *samples = self->progress.samples;
    const char *checkpoint = self->checkpoints.last_path[0] ? self->checkpoints.last_path
                                                            : self->shared->source.opened.path;
    const double step_ms =
        self->timed_steps ? (double)self->timed_nanoseconds / 1e6 / (double)self->timed_steps : NAN;
    json_t *json =
        describe_choice(&self->shared->selection,
                        self->device.group ? process_group_backend_name(self->device.group) : NULL);
    json_object_update_new(
        json, json_pack("{sI so so so s{sososo} so so so}", "global_step",
                        (json_int_t)self->run.step, "run_dir", json_path(self->run.directory),
                        "checkpoint", json_path(checkpoint), "metrics", describe_metrics(self),
                        "samples", "train", count_or_null(samples[LEVIN_PART_TRAIN]), "val",
                        count_or_null(samples[LEVIN_PART_VALIDATION]), "test",
                        count_or_null(samples[LEVIN_PART_TEST]), "step_ms", json_measure(step_ms),
                        "peak_rss_mib", memory, "signal", count_or_null(self->stats.signal)));
    const int32_t command = self->run.command;
    json_t *classes =
        self->classes[command == LEVIN_COMMAND_VALIDATE ? LEVIN_PART_VALIDATION : LEVIN_PART_TEST];
    if (classes)
        json_object_set(json, "classes", classes);
    if (command == LEVIN_COMMAND_PREDICT || command == LEVIN_COMMAND_EXPORT)
        json_object_set_new(json, "output",
                            json_path(self->stats.signal ? NULL : self->config.output));
    if (command == LEVIN_COMMAND_PREDICT) {
        json_object_set_new(json, "text", json_text(self->answer.data));
        json_object_set_new(json_object_get(json, "samples"), "predict",
                            count_or_null(samples[LEVIN_PART_PREDICT]));
    }
    return json;
}

levin_status report_write(rank_state *self, levin_error *error)
{
    const levin_host *host = rank_host(self);
    const double peak = peak_resident_mib();
    const levin_bytes *peaks = NULL;
    LEVIN_TRY(host->gather(host, (levin_bytes){&peak, sizeof peak}, &peaks, error));
    if (!rank_has_caller(self))
        return LEVIN_OK;
    json_t *json = describe_run(self, peaks);
    char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    if (!text)
        return out_of_memory(error);
    const int file = self->shared->report_file;
    const size_t size = strlen(text) + 1;
    levin_status status = file_write(file, FILE_NAME, 0, text, size, error);
    if (status == LEVIN_OK)
        status = file_write(file, FILE_NAME, size, self->answer.data, self->answer.size, error);
    free(text);
    return status;
}

static json_t *describe_batching(const data_module *data)
{
    const char *coupling = data_module_coupling(data);
    return json_pack("{sIsIssso}", "global_batch", (json_int_t)data->global_batch, "micro_batch",
                     (json_int_t)data->requested_micro_batch, "samples",
                     coupling ? "coupled" : "independent", "reason",
                     json_text(coupling ? coupling : "no operation mixes samples"));
}

static json_t *describe_plan(const rank_state *self)
{
    const selection *chosen = &self->shared->selection;
    const rank_model *model = &self->model;
    const levin_run *run = &self->run;
    json_t *memory = json_null();
    if (model->network)
        memory = json_pack("{sIsIsI}", "state_bytes", (json_int_t)model->state_bytes,
                           "activation_bytes", (json_int_t)model->activation_bytes, "total_bytes",
                           (json_int_t)model->total_bytes);
    json_t *json = describe_choice(chosen, chosen->collective);
    json_object_update_new(json,
                           json_pack("{sisisi soso sOso}", "global_rank", run->rank, "local_rank",
                                     run->local_rank, "node_rank", run->node_rank, "main_address",
                                     json_text(chosen->task.main_address), "main_port",
                                     count_or_null(chosen->task.main_port), "reasons",
                                     chosen->reasons, "memory", memory));
    json_object_set_new(json, "batching",
                        model->network ? describe_batching(&self->data) : json_null());
    if (model->graph.data)
        json_object_set_new(json, "graph", json_text(model->graph.data));
    return json;
}

levin_status report_read(const rank_state *self, bool delegated, json_t **report, buffer *answer,
                         levin_error *error)
{
    if (self->run.command == LEVIN_COMMAND_TOKENIZE) {
        *report = json_pack("{sIso}", "tokens", (json_int_t)self->tokens_written, "output",
                            json_path(self->tokens_written ? self->config.output : NULL));
        return *report ? LEVIN_OK : out_of_memory(error);
    }
    if (self->run.command == LEVIN_COMMAND_PLAN || delegated) {
        *report = delegated ? describe_choice(&self->shared->selection, NULL) : describe_plan(self);
        return *report ? LEVIN_OK : out_of_memory(error);
    }
    const int file = self->shared->report_file;
    const off_t size = lseek(file, 0, SEEK_END);
    if (size <= 0)
        return LEVIN_OK;
    char *bytes = calloc((size_t)size + 1, 1);
    if (!bytes)
        return out_of_memory(error);
    levin_status status = file_read(file, FILE_NAME, 0, bytes, (size_t)size, error);
    const size_t used = strlen(bytes) + 1;
    if (status == LEVIN_OK && !(*report = json_loads(bytes, 0, NULL)))
        status = out_of_memory(error);
    if (status == LEVIN_OK && used < (size_t)size)
        status = buffer_append(answer, bytes + used, (size_t)size - used, error);
    free(bytes);
    return status;
}

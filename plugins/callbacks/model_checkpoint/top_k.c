#include "plugins/callbacks/model_checkpoint/top_k.h"

#include "sdk/support/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIST_NAME "kept_checkpoints.json"

/* The file may lack one in this many of the entries. */
enum { ENTRIES_PER_UNWRITTEN = 32 };

file_name entry_name(const entry *self)
{
    file_name name;
    (void)snprintf(name.text, sizeof name.text, "epoch=%" PRId64 "-step=%" PRId64 ".safetensors",
                   self->epoch, self->step);
    return name;
}

levin_status ranking_insert(buffer *ranking, const entry *added, int64_t *position,
                            levin_error *error)
{
    LEVIN_TRY(buffer_append(ranking, added, sizeof *added, error));
    entry *ranked = (entry *)ranking->data;
    int64_t others = 0;
    for (int64_t index = 0; index + 1 < ranking_length(ranking); index++)
        if (ranked[index].step != added->step)
            ranked[others++] = ranked[index];
    for (*position = others; *position > 0 && ranked[*position - 1].score > added->score;
         --*position)
        ranked[*position] = ranked[*position - 1];
    ranked[*position] = *added;
    ranking->size = (size_t)(others + 1) * sizeof *added;
    return LEVIN_OK;
}

static levin_status path_of(const monitor *metric, const entry *kept, char path[PATH_MAX],
                            levin_error *error)
{
    char folder[PATH_MAX];
    LEVIN_TRY(path_join(folder, metric->host->run->directory, "checkpoints", error));
    return path_join(path, folder, entry_name(kept).text, error);
}

/* Without a metric, the step is what is ranked. */
static json_t *describe_order(const monitor *metric)
{
    return json_pack("{ssss}", "monitor", metric->name ? metric->name : "step", "mode",
                     metric->sign > 0 ? "min" : "max");
}

/* Passes over files that the user has removed. */
static levin_status read_entries(kept_list *self, const json_t *list, levin_error *error)
{
    const json_t *listed = json_object_get(list, "checkpoints"),
                 *k = json_object_get(list, "top_k");
    for (size_t index = 0; index < json_array_size(listed); index++) {
        json_int_t epoch = 0, step = 0;
        double value = 0;
        if (json_unpack(json_array_get(listed, index), "{sIsIsF}", "epoch", &epoch, "step", &step,
                        "value", &value) != 0)
            continue;
        const entry found = {value * self->metric->sign, epoch, step};
        char path[PATH_MAX];
        LEVIN_TRY(path_of(self->metric, &found, path, error));
        if (access(path, F_OK) == 0 || errno != ENOENT)
            LEVIN_TRY(buffer_append(&self->ranking, &found, sizeof found, error));
    }
    if (json_is_integer(k))
        self->top_k = json_integer_value(k) < 0 ? INT64_MAX : json_integer_value(k);
    return LEVIN_OK;
}

/* Takes the list of the present metric out of `lists`. */
static levin_status take_own_list(kept_list *self, json_t *lists, levin_error *error)
{
    json_t *order = describe_order(self->metric);
    levin_status status = order ? LEVIN_OK : out_of_memory(error);
    for (size_t index = 0; order && index < json_array_size(lists); index++) {
        const json_t *list = json_array_get(lists, index);
        if (json_equal(json_object_get(list, "order"), order)) {
            status = read_entries(self, list, error);
            json_array_remove(lists, index);
            break;
        }
    }
    json_decref(order);
    return status;
}

/* A damaged list counts as empty, so its files are never deleted. */
levin_status kept_list_read(kept_list *self, levin_error *error)
{
    char path[PATH_MAX];
    self->top_k = -1;
    LEVIN_TRY(path_join(path, self->metric->host->run->directory, LIST_NAME, error));
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? LEVIN_OK : file_fail(error, LEVIN_FAILED, "read", path);
    json_t *latest = json_loadf(file, 0, NULL);
    levin_status status = ferror(file) ? file_fail(error, LEVIN_FAILED, "read", path) : LEVIN_OK;
    (void)fclose(file);
    if (status == LEVIN_OK && json_is_object(latest)) {
        json_t *earlier = json_object_get(latest, "earlier");
        self->earlier = json_is_array(earlier) ? json_incref(earlier) : json_array();
        json_object_del(latest, "earlier");
        status = json_array_append(self->earlier, latest) == 0
                     ? take_own_list(self, self->earlier, error)
                     : out_of_memory(error);
    }
    json_decref(latest);
    return status;
}

static json_t *describe_list(const kept_list *self)
{
    const entry *ranked = (const entry *)self->ranking.data;
    json_t *listed = json_array();
    int failed = 0;
    for (const entry *kept = ranked; kept < ranked + ranking_length(&self->ranking); kept++)
        failed |= json_array_append_new(
            listed,
            json_pack("{sssIsIsf}", "file", entry_name(kept).text, "epoch", (json_int_t)kept->epoch,
                      "step", (json_int_t)kept->step, "value", kept->score * self->metric->sign));
    json_t *list =
        json_pack("{sosIsosO*}", "order", describe_order(self->metric), "top_k",
                  (json_int_t)(self->top_k == INT64_MAX ? -1 : self->top_k), "checkpoints", listed,
                  "earlier", json_array_size(self->earlier) > 0 ? self->earlier : NULL);
    if (failed)
        json_decref(list);
    return failed ? NULL : list;
}

levin_status kept_list_flush(kept_list *self, levin_error *error)
{
    char path[PATH_MAX];
    if (self->unwritten == 0)
        return LEVIN_OK;
    self->unwritten = 0;
    LEVIN_TRY(path_join(path, self->metric->host->run->directory, LIST_NAME, error));
    json_t *list = describe_list(self);
    char *text = json_dumps(list, JSON_INDENT(2));
    const levin_status status =
        text ? file_replace(path, text, strlen(text), error) : out_of_memory(error);
    free(text);
    json_decref(list);
    return status;
}

static int is_kept_by_another_metric(const kept_list *self, const entry *candidate)
{
    for (size_t list = 0; list < json_array_size(self->earlier); list++) {
        const json_t *listed = json_object_get(json_array_get(self->earlier, list), "checkpoints");
        for (size_t index = 0; index < json_array_size(listed); index++)
            if (json_integer_value(json_object_get(json_array_get(listed, index), "step")) ==
                candidate->step)
                return 1;
    }
    return 0;
}

static levin_status prune(kept_list *self, levin_error *error)
{
    for (; ranking_length(&self->ranking) > self->top_k; self->ranking.size -= sizeof(entry)) {
        const entry *worst = (const entry *)(self->ranking.data + self->ranking.size) - 1;
        char path[PATH_MAX];
        LEVIN_TRY(path_of(self->metric, worst, path, error));
        if (!is_kept_by_another_metric(self, worst) && unlink(path) != 0 && errno != ENOENT)
            levin_say(self->metric->host, LEVIN_WARNING, "cannot remove %s: %s.", path,
                      strerror(errno));
    }
    return LEVIN_OK;
}

levin_status kept_list_add(kept_list *self, const entry *added, levin_error *error)
{
    char path[PATH_MAX];
    int64_t position = 0;
    LEVIN_TRY(path_of(self->metric, added, path, error));
    if (access(path, F_OK) != 0)
        return LEVIN_OK;
    LEVIN_TRY(ranking_insert(&self->ranking, added, &position, error));
    LEVIN_TRY(prune(self, error));
    self->unwritten++;
    /* --ckpt-path=best reads the file, so a new best never waits. */
    const int can_wait = self->top_k == INT64_MAX && (position > 0 || !self->metric->name) &&
                         self->unwritten * ENTRIES_PER_UNWRITTEN < ranking_length(&self->ranking);
    return can_wait ? LEVIN_OK : kept_list_flush(self, error);
}

int kept_list_has(const kept_list *self, int64_t step)
{
    for (int64_t index = 0; index < ranking_length(&self->ranking); index++)
        if (((const entry *)self->ranking.data)[index].step == step)
            return 1;
    return 0;
}

levin_status kept_list_report_best(const kept_list *self, levin_error *error)
{
    const monitor *metric = self->metric;
    const entry *best = (const entry *)self->ranking.data;
    char path[PATH_MAX];
    if (self->ranking.size == 0)
        return LEVIN_OK;
    LEVIN_TRY(path_of(metric, best, path, error));
    levin_say(metric->host, LEVIN_NOTE,
              "the best %s in this folder is %g, from step %" PRId64 ": %s", metric->name,
              best->score * metric->sign, best->step, path);
    double unused = 0;
    if (best->step != metric->host->run->step &&
        metric->host->metric(metric->host, "test_loss", &unused))
        levin_say(metric->host, LEVIN_NOTE,
                  "the test was not of that checkpoint. For that, run `levin test` with its path "
                  "as --ckpt-path, or with --ckpt-path=best if this is the newest run");
    return LEVIN_OK;
}

void kept_list_free(kept_list *self)
{
    buffer_free(&self->ranking);
    json_decref(self->earlier);
}

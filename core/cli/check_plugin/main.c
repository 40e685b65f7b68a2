/* `levin check-plugin`: runs the checks of a plugin's kind, and reports on each. */
#include "core/cli/check_plugin/check.h"
#include "core/cli/cli.h"
#include "core/config/config.h"
#include "core/launch/signals.h"
#include "core/registry/search.h"
#include "sdk/support/files.h"

#include <ftw.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double DEFAULT_TIME_LIMIT = 120;

static const check *const checks_of_kind[] = {
    [LEVIN_KIND_ENVIRONMENT] = environment_checks,
    [LEVIN_KIND_STRATEGY] = strategy_checks,
    [LEVIN_KIND_STORE] = store_checks,
    [LEVIN_KIND_COLLECTIVE] = collective_checks,
    [LEVIN_KIND_ACCELERATOR] = accelerator_checks,
    [LEVIN_KIND_MODEL] = model_checks,
    [LEVIN_KIND_OPTIMIZER] = optimizer_checks,
    [LEVIN_KIND_DATA] = data_checks,
    [LEVIN_KIND_LOGGER] = logger_checks,
    [LEVIN_KIND_CALLBACK] = callback_checks,
    [LEVIN_KIND_TOKENIZER] = tokenizer_checks,
    [LEVIN_KIND_HUB] = hub_checks,
    [LEVIN_KIND_SCHEDULE] = schedule_checks,
};

typedef struct check_suite {
    check_env plugin;
    char path[PATH_MAX];
    char scratch[PATH_MAX]; /* Empty until it exists. */
    json_t *results;        /* NULL unless the report is JSON. */
    int passed, skipped, failed;
    levin_error last_reason;
    options *given;
    run_config config;
} check_suite;

static void record(check_suite *self, const char *title, levin_status status, const char *reason)
{
    const int passed = status == LEVIN_OK, skipped = status == CHECK_SKIPPED;
    const char *word = passed ? "ok" : skipped ? "skipped" : "failed";
    ++*(passed ? &self->passed : skipped ? &self->skipped : &self->failed);
    if (self->results)
        json_array_append_new(self->results,
                              json_pack("{s:s, s:s, s:o?}", "check", title, "status", word,
                                        "reason", passed ? NULL : json_string(reason)));
    else if (passed || (skipped && strcmp(reason, self->last_reason.message) == 0))
        printf("%-8s %s\n", word, title);
    else
        printf("%-8s %s\n         %s\n", skipped ? word : "FAILED", title, reason);
    levin_error_set(&self->last_reason, "%s", passed ? "" : reason);
}

/* Returns whether all checks passed. */
static int run_checks(check_suite *self, const check *checks, int stop_on_failure)
{
    int all = 1;
    for (; checks->title && (all || !stop_on_failure); checks++) {
        char number[16];
        levin_error error;
        self->plugin.check = checks;
        (void)snprintf(number, sizeof number, "%d", self->passed + self->skipped + self->failed);
        levin_status status = path_join(self->plugin.folder, self->scratch, number, &error);
        if (status == LEVIN_OK)
            status = folder_make(self->plugin.folder, &error);
        if (status == LEVIN_OK)
            status = check_in_child(&self->plugin, &error);
        if (signals_pending())
            return 0;
        record(self, checks->title, status, error.message);
        all = all && status == LEVIN_OK;
    }
    return all;
}

static levin_status parse_arguments(check_suite *self, const invocation *given, levin_error *error)
{
    check_env *plugin = &self->plugin;
    if (given->count == 0 || strncmp(given->words[0], "--", 2) == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "check-plugin takes a file first, as in: levin check-plugin mine.so");
    if (!realpath(given->words[0], self->path))
        return file_fail(error, LEVIN_INVALID, "read", given->words[0]);
    plugin->word_count = given->count - 1;
    plugin->words = given->words + 1;
    LEVIN_TRY(options_create(&self->given, error));
    LEVIN_TRY(options_parse(self->given, plugin->word_count, plugin->words, error));
    LEVIN_TRY(config_create(&self->config, self->given, LEVIN_COMMAND_FIT, false, error));
    plugin->context.options = self->config.options;
    const levin_value *limit = options_get(plugin->context.options, "timeout");
    plugin->time_limit = limit->source == LEVIN_FROM_USER ? limit->real : DEFAULT_TIME_LIMIT;
    return LEVIN_OK;
}

/* Puts a link to the file, and to nothing else, at the head of the search path. */
static levin_status stage_plugin(check_suite *self, levin_error *error)
{
    plugin_context *context = &self->plugin.context;
    const char *temporary = getenv("TMPDIR");
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, temporary && *temporary == '/' ? temporary : "/tmp",
                        "levin-check-XXXXXX", error));
    if (!mkdtemp(path))
        return file_fail(error, LEVIN_FAILED, "create", path);
    memcpy(self->scratch, path, sizeof path);
    LEVIN_TRY(path_join(path, self->scratch, basename(self->path), error));
    if (symlink(self->path, path) != 0)
        return file_fail(error, LEVIN_FAILED, "create", path);

    const char *others = options_get(context->options, "plugin-dir")->text;
    buffer folders = {0};
    levin_status status =
        buffer_printf(&folders, error, "%s,%s", self->scratch, others ? others : "");
    if (status == LEVIN_OK)
        status = options_set(context->options, "plugin-dir", folders.data, LEVIN_FROM_USER, error);
    buffer_free(&folders);
    LEVIN_TRY(status);
    LEVIN_TRY(registry_create(&context->plugins, error));
    LEVIN_TRY(registry_scan(context->plugins, options_get(context->options, "plugin-dir"), error));
    return registry_find(context->plugins, self->plugin.identity.kind, self->plugin.identity.name,
                         &self->plugin.entry, error);
}

static levin_status run_suite(check_suite *self, levin_error *error)
{
    const levin_identity *identity = &self->plugin.identity;
    levin_error refusal;
    const levin_status vetted = search_vet(self->path, &self->plugin.identity, &refusal);
    if (vetted == LEVIN_OK && !self->results)
        printf("%s %s %s\n", plugin_kind_name(identity->kind), identity->name, identity->version);
    record(self, "is a plugin that this Levin accepts", vetted, refusal.message);
    if (vetted != LEVIN_OK)
        return LEVIN_OK;
    LEVIN_TRY(stage_plugin(self, error));
    check_init_host(&self->plugin);
    if (run_checks(self, common_checks, 1))
        run_checks(self, checks_of_kind[identity->kind], 0);
    if (signals_pending())
        return levin_fail(error, LEVIN_STOPPED, "a signal stopped the checks.");
    return LEVIN_OK;
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *walk)
{
    (void)facts, (void)type, (void)walk;
    (void)remove(path);
    return 0;
}

int check_plugin(const invocation *given)
{
    check_suite self = {.results = given->json ? json_array() : NULL};
    levin_error error;
    signals_install(1); /* Ctrl-C must leave no scratch folder. */
    levin_status status = parse_arguments(&self, given, &error);
    if (status == LEVIN_OK)
        status = run_suite(&self, &error);
    if (status == LEVIN_OK && self.results && json_dumpf(self.results, stdout, JSON_INDENT(2)) == 0)
        putchar('\n');
    else if (status == LEVIN_OK)
        printf("%d passed, %d skipped, %d failed\n", self.passed, self.skipped, self.failed);
    if (self.scratch[0])
        (void)nftw(self.scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    json_decref(self.results);
    registry_destroy(self.plugin.context.plugins);
    options_destroy(self.config.options);
    options_destroy(self.given);
    signals_restore();
    const int exit_status = report_status(status, &error);
    if (status == LEVIN_STOPPED)
        return 128 + signals_pending();
    return status == LEVIN_OK && self.failed ? EXIT_FAILED : exit_status;
}

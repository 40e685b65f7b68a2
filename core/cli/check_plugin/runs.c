/* Checks that train for real: they run this very program again, as a user would. */
#include "core/cli/check_plugin/check.h"
#include "sdk/support/files.h"
#include "sdk/support/safetensors.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* 37 samples leave a last batch of one, so that some ranks have nothing to do. */
#define BASE_OPTIONS "--json --enable-progress-bar=false --threads=1 --global-batch-size=12"
#define SMALL_DATA "--data.samples=37 --data.val-samples=5 --data.test-samples=101"
#define SMALL_IMAGES "--data.shape=1,8,8"
#define FULL_LENGTH "--max-steps=7"

static const double ROUNDING = 1e-5;

enum { WITHOUT_PLUGIN, WITH_PLUGIN };

typedef struct command_line {
    char **words;
    size_t count;
} command_line;

__attribute__((format(printf, 2, 3))) static void add_word(command_line *line, const char *format,
                                                           ...)
{
    const size_t size = 2 * (size_t)PATH_MAX;
    char *word = line->words[line->count++] = check_alloc(size);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(word, size, format, arguments);
    va_end(arguments);
}

static void add_words(command_line *line, const char *words)
{
    for (size_t length = 0; (length = strcspn(words += strspn(words, " "), " ")); words += length)
        add_word(line, "%.*s", (int)length, words);
}

static void choose_plugin(const check_env *self, command_line *line)
{
    const levin_identity *identity = &self->identity;
    if (identity->kind == LEVIN_KIND_CALLBACK)
        add_word(line, "--callbacks=%s", identity->name);
    else if (identity->kind == LEVIN_KIND_SCHEDULE)
        add_word(line, "--lr-scheduler=%s", identity->name);
    else
        add_word(line, "--%s=%s", plugin_kind_name(identity->kind), identity->name);
    for (int i = 0; i < self->word_count; i++)
        line->words[line->count++] = self->words[i];
    add_word(line, "--plugin-dir=%s", options_get(self->context.options, "plugin-dir")->text);
}

/* `name` is the folder for its logs. `words` is a NULL-ended list. */
static command_line fit_command(const check_env *self, int uses_plugin, const char *name,
                                const char *const *words)
{
    command_line line = {check_alloc((128 + (size_t)self->word_count) * sizeof(char *)), 0};
    add_words(&line, "levin fit " BASE_OPTIONS " " FULL_LENGTH);
    if (self->identity.kind != LEVIN_KIND_ACCELERATOR || !uses_plugin)
        add_words(&line, "--accelerator=cpu");
    const levin_value *data = options_get(self->context.options, "data");
    if (data->source == LEVIN_FROM_USER)
        add_word(&line, "--data=%s", data->text);
    else
        add_words(&line, self->identity.kind == LEVIN_KIND_MODEL ? SMALL_DATA
                                                                 : SMALL_DATA " " SMALL_IMAGES);
    if (uses_plugin)
        choose_plugin(self, &line);
    for (; *words; words++)
        add_words(&line, *words);
    add_word(&line, "--default-root-dir=%s/%s", self->folder, name);
    return line;
}

/* Returns the status from waitpid. The descriptors take its two outputs. */
static int execute(const command_line *line, int results, int messages)
{
    const pid_t child = fork();
    if (child == 0) {
        char program[PATH_MAX];
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (realpath("/proc/self/exe", program) && dup2(results, STDOUT_FILENO) >= 0 &&
            dup2(messages, STDERR_FILENO) >= 0) {
            line->words[0] = program;
            execv(program, line->words);
        }
        _exit(127);
    }
    int wait_status = 0;
    return child > 0 && waitpid(child, &wait_status, 0) == child ? wait_status : W_EXITCODE(127, 0);
}

/* Returns a run's last message, without the prefix. */
static const char *last_message(int messages)
{
    enum { TAIL = 700 };
    char *text = check_alloc(TAIL);
    const off_t size = lseek(messages, 0, SEEK_END);
    const ssize_t count = pread(messages, text, TAIL - 1, size < TAIL ? 0 : size - (TAIL - 1));
    if (count > 0 && text[count - 1] == '\n')
        text[count - 1] = '\0';
    for (char *later = NULL; (later = strstr(text, "levin: "));)
        text = later + strlen("levin: ");
    return text;
}

static int scratch_file(const check_env *self)
{
    char path[PATH_MAX + 16];
    (void)snprintf(path, sizeof path, "%s/output-XXXXXX", self->folder);
    return mkostemp(path, O_CLOEXEC);
}

/* A plugin may refuse a run only if `levin plan` refuses it too. Callbacks are exempt, since `plan`
 * does not call their `check`. */
static int is_valid_refusal(const check_env *self, command_line *line, int wait_status)
{
    if (wait_status != W_EXITCODE(2, 0))
        return 0;
    line->words[1] = "plan";
    const int output = scratch_file(self);
    return self->identity.kind == LEVIN_KIND_CALLBACK ||
           execute(line, output, output) == wait_status;
}

static levin_status train(check_env *self, int uses_plugin, const char *name,
                          const char *const *words, json_t **report, levin_error *error)
{
    command_line line = fit_command(self, uses_plugin, name, words);
    const int results = scratch_file(self), messages = scratch_file(self);
    if (results < 0 || messages < 0)
        return file_fail(error, LEVIN_FAILED, "write to", self->folder);
    const int wait_status = execute(&line, results, messages);
    EXPECT(!WIFSIGNALED(wait_status), "levin fit %s crashed (%s).", words[0],
           strsignal(WTERMSIG(wait_status)));
    if (uses_plugin && is_valid_refusal(self, &line, wait_status))
        return levin_fail(error, CHECK_SKIPPED, "it refuses: %s", last_message(messages));
    EXPECT(wait_status == 0, "levin fit %s failed%s: %s", words[0],
           uses_plugin ? "" : " even without the plugin", last_message(messages));
    (void)lseek(results, 0, SEEK_SET);
    *report = json_loadfd(results, 0, NULL);
    EXPECT(*report, "levin fit --json printed something other than its result. Standard output is "
                    "for results; use the host's `say`.");
    return LEVIN_OK;
}

static levin_status compare_tensor(const safetensors *files, const safetensors_entry *expected,
                                   double tolerance, const char *other, levin_error *error)
{
    const safetensors_entry *actual = safetensors_find(&files[0], expected->name);
    EXPECT(actual && actual->count == expected->count, "its checkpoint lacks %s.", expected->name);
    float *left = check_alloc(2 * sizeof(float) * (uint64_t)actual->count);
    float *right = left + actual->count;
    LEVIN_TRY(safetensors_read_floats(&files[0], actual, left, error));
    LEVIN_TRY(safetensors_read_floats(&files[1], expected, right, error));
    for (int64_t i = 0; i < actual->count; i++)
        EXPECT(fabs((double)left[i] - right[i]) <= tolerance,
               "%s[%lld] ends as %.9g, but as %.9g in %s.", expected->name, (long long)i, left[i],
               right[i], other);
    return LEVIN_OK;
}

/* `other` says what the second run was. Only an exact comparison includes the optimizer's state. */
static levin_status compare_runs(json_t *const *reports, double tolerance, const char *other,
                                 levin_error *error)
{
    safetensors files[2] = {{0}};
    for (int i = 0; i < 2; i++) {
        const char *path = json_string_value(json_object_get(reports[i], "checkpoint"));
        EXPECT(path, "the run left no checkpoint.");
        LEVIN_TRY(safetensors_open(&files[i], path, error));
    }
    for (size_t i = 0; i < files[1].count; i++)
        if (tolerance == 0 || strncmp(files[1].entries[i].name, "optimizer.", 10) != 0)
            LEVIN_TRY(compare_tensor(files, &files[1].entries[i], tolerance, other, error));
    return LEVIN_OK;
}

static const json_t *test_loss(const json_t *report)
{
    return json_object_get(json_object_get(report, "metrics"), "test_loss");
}

/* Weights that only evaluation uses, such as an average, show in nothing else. */
static levin_status compare_test_losses(json_t *const *reports, const char *other,
                                        levin_error *error)
{
    const double actual = json_number_value(test_loss(reports[0]));
    const double expected = json_number_value(test_loss(reports[1]));
    EXPECT(fabs(actual - expected) <= 10 * ROUNDING * fmax(1, fabs(expected)),
           "the test loss is %.9g, but %.9g in %s.", actual, expected, other);
    return LEVIN_OK;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

levin_status check_same_weights(check_env *self, levin_error *error)
{
    const char *model = self->check->options, *layout = self->check->reference;
    json_t *reports[2];
    /* The reference of a model or a callback is the same plugin in one process. */
    const int32_t kind = self->identity.kind;
    const int both = kind == LEVIN_KIND_MODEL || kind == LEVIN_KIND_CALLBACK;
    LEVIN_TRY(train(self, WITH_PLUGIN, "with", WORDS(self->check->layout, model, PLAIN_SGD),
                    &reports[0], error));
    LEVIN_TRY(train(self, both ? WITH_PLUGIN : WITHOUT_PLUGIN, "without",
                    WORDS(layout ? layout : "--strategy=single_device", model, PLAIN_SGD),
                    &reports[1], error));
    const char *other = layout ? layout : "one process on the CPU";
    LEVIN_TRY(compare_runs(reports, ROUNDING, other, error));
    return kind == LEVIN_KIND_STRATEGY ? compare_test_losses(reports, other, error) : LEVIN_OK;
}

levin_status check_resumes(check_env *self, levin_error *error)
{
    const char *words = self->check->options;
    json_t *reports[2];
    LEVIN_TRY(train(self, WITH_PLUGIN, "whole", WORDS(words), &reports[1], error));
    LEVIN_TRY(train(self, WITH_PLUGIN, "parts", WORDS(words, "--max-steps=3"), &reports[0], error));
    LEVIN_TRY(
        train(self, WITH_PLUGIN, "parts", WORDS(words, "--ckpt-path=last"), &reports[0], error));
    return compare_runs(reports, 0,
                        "an unbroken run. Keep what a run depends on with `save_state` and "
                        "`load_state`, and draw randomness from <levin/random.h>",
                        error);
}

levin_status check_learns(check_env *self, levin_error *error)
{
    static const char *const lengths[] = {"--max-steps=1", "--max-steps=40"};
    double losses[2];
    for (int i = 0; i < 2; i++) {
        json_t *report = NULL;
        LEVIN_TRY(train(self, WITH_PLUGIN, "learns", WORDS(self->check->options, lengths[i]),
                        &report, error));
        const json_t *loss = test_loss(report);
        EXPECT(json_is_number(loss), "the run ends without a finite test loss.");
        losses[i] = json_number_value(loss);
    }
    EXPECT(losses[1] < losses[0], "the test loss is %g after one step, and %g after 40.", losses[0],
           losses[1]);
    return LEVIN_OK;
}

levin_status check_finishes(check_env *self, levin_error *error)
{
    json_t *report = NULL;
    return train(self, WITH_PLUGIN, "finishes", WORDS(self->check->options), &report, error);
}

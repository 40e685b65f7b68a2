/* The `levin` command: picks the subcommand, and hands the options to a trainer. */
#include "core/cli/cli.h"
#include "core/config/names.h"
#include "sdk/support/buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct command {
    const char *name, *operands, *summary;
    /* A running call of the trainer, or else a function of the command's own. */
    levin_status (*call)(levin_trainer *trainer, levin_error *error);
    int (*run)(const invocation *given);
    const char *details;
} command;

static int list_plugins(const invocation *given);

static const command commands[] = {
    {"fit", "[OPTIONS]", "Train; validate and test where there is data for it", levin_trainer_fit},
    {"validate", "[OPTIONS]", "Evaluate --ckpt-path or --init-weights on validation data",
     levin_trainer_validate},
    {"test", "[OPTIONS]", "Evaluate --ckpt-path or --init-weights on test data",
     levin_trainer_test},
    {"predict", "[OPTIONS]", "Write predictions to --output, or continue --prompt",
     levin_trainer_predict},
    {"export", "[OPTIONS]", "Write the weights alone to --output", levin_trainer_export},
    {"tokenize", "[OPTIONS]", "Write the token ids of --data to --output", levin_trainer_tokenize},
    {"plan", "[OPTIONS]", "Say what fit would choose and why, and start nothing",
     levin_trainer_plan},
    {"runs", "[--default-root-dir=PATH] [--name=TEXT] [--json]",
     "List the runs, with their results and the options in which they differ", NULL, list_runs},
    {"plugins", "[--plugin-dir=LIST] [--json]", "List every plugin file, and why one is not used",
     NULL, list_plugins},
    {"new-plugin", "KIND NAME", "Write a small working plugin in ./NAME", NULL, new_plugin,
     "KIND is environment, strategy, store, collective, accelerator, model, optimizer, data,\n"
     "schedule, logger, callback, tokenizer or hub. `make -C NAME install` puts it where Levin\n"
     "looks."},
    {"check-plugin", "FILE [--timeout=120] [--json] [OPTIONS]",
     "Run the conformance checks of a plugin's kind", NULL, check_plugin,
     "Each check runs in a child process, for at most --timeout. Other options go to the plugin,\n"
     "such as --model.width=32; --data=PATH gives a model or a data plugin a file to work on,\n"
     "and --tokenizer=PATH a tokenizer."},
};

static void print_usage(FILE *stream)
{
    fputs("Usage: levin COMMAND [OPTIONS]\n\n"
          "Trains neural networks on one core, one machine or a cluster.\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < LEVIN_COUNT(commands); i++)
        fprintf(stream, "  %-14s%s\n", commands[i].name, commands[i].summary);
    fputs("\n`levin COMMAND --help` lists a command's options, with those of the plugins chosen:\n"
          "  levin fit --model=gpt --optimizer=sgd --help\n",
          stream);
}

static void print_heading(const command *chosen)
{
    printf("Usage: levin %s %s\n\n%s.\n", chosen->name, chosen->operands, chosen->summary);
    if (chosen->details)
        printf("\n%s\n", chosen->details);
    if (chosen->call)
        printf("\nThis command:\n  %-34s%s\n  %-34s%s\n  %-34s%s\n", "--json",
               "Print the result as JSON.", "--print-config",
               "Print the options as YAML for --config, and stop.", "--help",
               "Print this, with the options of the plugins chosen.");
}

/* Takes the switch at `*index` if it is `name`: alone, or with true or false as its value. */
static int take_switch(int count, char **words, int *index, const char *name, int *value)
{
    char word[32];
    (void)snprintf(word, sizeof word, "%s", words[*index]);
    char *equals = strchr(word, '=');
    if (equals)
        *equals = '\0';
    if (!names_equal(word, name))
        return 0;
    const char *text = equals ? equals + 1 : *index + 1 < count ? words[*index + 1] : "";
    const int has_value = names_include("true|false", '|', text);
    if (equals && !has_value)
        return 0;
    *index += has_value && !equals;
    *value = strcmp(text, "false") != 0;
    return 1;
}

/* `given->words` has room for them all. The process's own arguments stay as they are, since ranks
 * are started from them. */
static void sort_words(int count, char **words, invocation *given)
{
    for (int i = 0; i < count; i++)
        if (!take_switch(count, words, &i, "--json", &given->json) &&
            !take_switch(count, words, &i, "--help", &given->help) &&
            !take_switch(count, words, &i, "-h", &given->help) &&
            !take_switch(count, words, &i, "--version", &given->version) &&
            !take_switch(count, words, &i, "--print-config", &given->print_config))
            given->words[given->count++] = words[i];
}

static levin_status open_trainer(const invocation *given, levin_trainer **trainer,
                                 levin_error *error)
{
    LEVIN_TRY(levin_trainer_create(LEVIN_TRAINER_VERBOSE | LEVIN_TRAINER_FORGET_WEIGHTS |
                                       LEVIN_TRAINER_OWNS_PROCESS |
                                       (given->json ? 0 : LEVIN_TRAINER_PRINTS_TEXT),
                                   trainer, error));
    return levin_trainer_parse(*trainer, given->count, given->words, error);
}

static levin_status describe(const invocation *given, int32_t what, buffer *text,
                             levin_error *error)
{
    const levin_sink sink = buffer_sink(text);
    levin_trainer *trainer = NULL;
    levin_status status = open_trainer(given, &trainer, error);
    if (status == LEVIN_OK)
        status = levin_trainer_describe(trainer, what, &sink, error);
    if (status == LEVIN_OK)
        status = buffer_append(text, "", 0, error);
    levin_trainer_destroy(trainer);
    return status;
}

static int print_description(const invocation *given, int32_t what)
{
    buffer text = {0};
    levin_error error;
    const levin_status status = describe(given, what, &text, &error);
    if (status == LEVIN_OK && what != LEVIN_DESCRIBE_PLUGINS)
        fputs(text.data, stdout);
    else if (status == LEVIN_OK && given->json)
        puts(text.data);
    else if (status == LEVIN_OK)
        report_plugins(text.data);
    buffer_free(&text);
    return report_status(status, &error);
}

static int list_plugins(const invocation *given)
{
    return print_description(given, LEVIN_DESCRIBE_PLUGINS);
}

static void print_result(const command *chosen, const invocation *given,
                         const levin_outcome *outcome)
{
    const int plans = chosen->call == levin_trainer_plan;
    if (!outcome->json || (outcome->rank != 0 && !plans))
        return;
    if (given->json)
        puts(outcome->json);
    else if (plans)
        report_plan(outcome->json);
    else if (!outcome->text) /* Generated text has been printed already. */
        report_outcome(outcome->json);
}

static int call_trainer(const command *chosen, const invocation *given)
{
    levin_trainer *trainer = NULL;
    levin_error error;
    levin_status status = open_trainer(given, &trainer, &error);
    if (status != LEVIN_OK) {
        levin_trainer_destroy(trainer);
        return report_status(status, &error);
    }
    status = chosen->call(trainer, &error);
    const levin_outcome *outcome = levin_trainer_outcome(trainer);
    if (!outcome->silent) {
        if (status == LEVIN_OK || status == LEVIN_STOPPED)
            print_result(chosen, given, outcome);
        (void)report_status(status, &error);
    }
    const int exit_status = outcome->exit_status;
    levin_trainer_destroy(trainer);
    return exit_status;
}

static int run_command(const command *chosen, const invocation *given)
{
    if (given->help) {
        print_heading(chosen);
        return chosen->call ? print_description(given, LEVIN_DESCRIBE_OPTIONS) : EXIT_DONE;
    }
    if (!chosen->call)
        return chosen->run(given);
    if (given->print_config)
        return print_description(given, LEVIN_DESCRIBE_CONFIG);
    return call_trainer(chosen, given);
}

static int dispatch(invocation *given)
{
    if (given->count > 0 && strcmp(given->words[0], "help") == 0) {
        given->help = 1;
        given->words++, given->count--;
    }
    if (given->version) {
        printf("levin %s\n", levin_version());
        return EXIT_DONE;
    }
    if (given->count == 0 || given->words[0][0] == '-') {
        print_usage(given->help ? stdout : stderr);
        return given->help ? EXIT_DONE : EXIT_WRONG;
    }
    name_guess guess = {.wanted = given->words[0]};
    given->words++, given->count--;
    for (size_t i = 0; i < LEVIN_COUNT(commands); i++) {
        if (names_equal(commands[i].name, guess.wanted))
            return run_command(&commands[i], given);
        name_guess_offer(&guess, commands[i].name);
    }
    const char *meant = name_guess_is_close(&guess) ? guess.nearest : NULL;
    for (size_t i = 0; name_usual(guess.wanted) && i < LEVIN_COUNT(commands); i++)
        if (strcmp(commands[i].name, name_usual(guess.wanted)) == 0)
            meant = commands[i].name;
    fprintf(stderr, "levin: unknown command '%s'. ", guess.wanted);
    if (meant)
        fprintf(stderr, "Did you mean '%s'? ", meant);
    fputs("See levin --help.\n", stderr);
    return EXIT_WRONG;
}

int main(int count, char **arguments)
{
    levin_error error;
    char **words = calloc((size_t)count + 1, sizeof *words);
    if (!words)
        return report_status(out_of_memory(&error), &error);
    invocation given = {.words = words};
    sort_words(count - 1, arguments + 1, &given);
    const int exit_status = dispatch(&given);
    free(words);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return exit_status;
    fprintf(stderr, "levin: cannot write the result to standard output: %s.\n", strerror(errno));
    return exit_status == EXIT_DONE ? EXIT_FAILED : exit_status;
}

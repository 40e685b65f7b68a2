/* A program that uses the installed library, and prints a JSON object for each of its words that
 * is not an option:
 *
 *     fit, test, ...   the call's status and outcome
 *     gather           the same, with each rank's bytes
 *     broadcast        the same; a rank that lacks rank 0's bytes says so on standard error
 *     weights          the weights that the last call left
 *     state            what the library must leave as it found it
 *     flags            the status of creating a trainer with an unknown flag
 *
 * `new` goes on with another trainer, and `verbose` with one that may print. */
#include "tenant.h"

#include <locale.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *name;
    levin_status (*call)(levin_trainer *trainer, levin_error *error);
} calls[] = {{"fit", levin_trainer_fit},       {"validate", levin_trainer_validate},
             {"test", levin_trainer_test},     {"predict", levin_trainer_predict},
             {"export", levin_trainer_export}, {"plan", levin_trainer_plan}};

static levin_trainer *trainer;
static volatile sig_atomic_t interrupts;

static void on_interrupt(int number)
{
    (void)number;
    interrupts++;
}

/* A callback that presses Ctrl-C after the second step. */
static levin_status press(void *self, const levin_event *event, levin_error *error)
{
    const levin_host *host = self;
    (void)error;
    if (event->kind != LEVIN_EVENT_STEP_END || host->run->step != 2)
        return LEVIN_OK;
    for (int64_t i = 0; i < host->option(host, "times")->integer; i++) {
        usleep(i > 0 ? 50000 : 0); /* Two at once count as one. */
        (void)raise(SIGINT);
    }
    return LEVIN_OK;
}

static levin_status renew(uint32_t flags, levin_error *error)
{
    static const levin_option times = {"times", LEVIN_OPTION_INTEGER, "1", "How often", NULL};
    static const levin_callback table = {.struct_size = sizeof table, .event = press};
    static const levin_plugin plugin = {
        .struct_size = sizeof plugin, .option_count = 1, .options = &times, .table = &table};
    static const levin_identity identity =
        LEVIN_IDENTITY(LEVIN_KIND_CALLBACK, "press", "", "1", 0, "");
    levin_trainer_destroy(trainer);
    LEVIN_TRY(levin_trainer_create(flags, &trainer, error));
    return levin_trainer_register(trainer, &identity, &plugin, NULL, error);
}

static void print_outcome(levin_status status, const levin_error *error)
{
    const levin_outcome *outcome = levin_trainer_outcome(trainer);
    double loss = -1;
    (void)levin_trainer_metric(trainer, "test_loss", &loss);
    printf("\"status\": %d, \"exit_status\": %d, \"rank\": %d, \"world_size\": %d, \"step\": %lld, "
           "\"strategy\": \"%s\", \"device\": \"%s\", \"loss\": %.9g, \"interrupts\": %d, "
           "\"message\": \"%s\"",
           status, outcome->exit_status, outcome->rank, outcome->world_size,
           (long long)outcome->global_step, outcome->strategy ? outcome->strategy : "",
           outcome->device ? outcome->device : "", loss, interrupts,
           status == LEVIN_OK ? "" : error->message);
}

static void gather(levin_error *error)
{
    const levin_bytes mine = {"abcdefgh", (uint64_t)levin_trainer_outcome(trainer)->rank};
    const levin_bytes *all = NULL;
    const levin_status status = levin_trainer_gather(trainer, mine, &all, error);
    printf("{\"all\": [");
    for (int32_t rank = 0; all && rank < levin_trainer_outcome(trainer)->world_size; rank++)
        printf("%s\"%.*s\"", rank ? ", " : "", (int)all[rank].size, (const char *)all[rank].data);
    printf("], ");
    print_outcome(status, error);
}

static void broadcast(levin_error *error)
{
    const levin_bytes mine = {levin_is_rank_zero() ? "first" : "other", 5};
    levin_bytes received;
    const levin_status status = levin_trainer_broadcast(trainer, mine, &received, error);
    if (received.size != 5 || memcmp(received.data, "first", 5) != 0)
        (void)fputs("tenant: the broadcast has not arrived\n", stderr);
    printf("{");
    print_outcome(status, error);
}

static levin_status print_weights(levin_error *error)
{
    const char *name = NULL;
    printf("{");
    for (uint32_t index = 0; (name = levin_trainer_parameter(trainer, index)); index++) {
        levin_tensor weights;
        LEVIN_TRY(levin_trainer_weights(trainer, name, &weights, error));
        printf("%s\"%s\": [", index ? ", " : "", name);
        for (int64_t i = 0; i < levin_tensor_count(&weights); i++)
            printf("%s%.9g", i ? ", " : "", ((const float *)weights.data)[i]);
        printf("]");
    }
    return LEVIN_OK;
}

/* Prints all but the closing brace. */
static levin_status report(const char *word, levin_error *error)
{
    levin_trainer *other = NULL;
    for (size_t i = 0; i < LEVIN_COUNT(calls); i++)
        if (strcmp(word, calls[i].name) == 0) {
            const levin_status status = calls[i].call(trainer, error);
            printf("{");
            print_outcome(status, error);
            return LEVIN_OK;
        }
    if (strcmp(word, "weights") == 0)
        return print_weights(error);
    if (strcmp(word, "gather") == 0)
        gather(error);
    else if (strcmp(word, "broadcast") == 0)
        broadcast(error);
    else if (strcmp(word, "state") == 0)
        print_state();
    else if (strcmp(word, "flags") == 0)
        printf("{\"status\": %d", levin_trainer_create(1U << 31, &other, error));
    else
        return levin_fail(error, LEVIN_INVALID, "unknown word %s", word);
    return LEVIN_OK;
}

static levin_status perform(char *word, levin_error *error)
{
    if (word[0] == '-')
        return levin_trainer_parse(trainer, 1, &word, error);
    if (strcmp(word, "new") == 0 || strcmp(word, "verbose") == 0)
        return renew(word[0] == 'v' ? LEVIN_TRAINER_VERBOSE : 0, error);
    LEVIN_TRY(report(word, error));
    puts("}");
    (void)fflush(stdout);
    return LEVIN_OK;
}

int main(int count, char **words)
{
    const struct sigaction counting = {.sa_handler = on_interrupt};
    (void)setlocale(LC_NUMERIC, "");
    sigaction(SIGINT, &counting, NULL);
    sigaction(SIGPIPE, &counting, NULL);
    (void)signal(SIGUSR2, SIG_IGN);
    if (!levin_is_rank_zero() && !freopen("/dev/null", "w", stdout))
        return 1;
    levin_error error;
    levin_status status = renew(0, &error);
    for (int i = 1; status == LEVIN_OK && i < count; i++)
        status = perform(words[i], &error);
    levin_trainer_destroy(trainer);
    if (status != LEVIN_OK)
        (void)fprintf(stderr, "tenant: %s\n", error.message);
    return status != LEVIN_OK;
}

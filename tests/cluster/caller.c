/* A program that uses Levin as a library. Its words are options, and deeds to do in turn:
 *
 *     fit, test, gather   the running calls; each prints a line, on every rank that makes it
 *     new                 go on with another trainer
 *     thread              a fit, from a thread that then ends
 *     chdir               enter the folder `sub`
 *     desert              every rank but 0 leaves `main`
 */
#include <levin/trainer.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static levin_trainer *trainer;

static void print_outcome(const char *deed, levin_status status, const levin_error *error)
{
    const levin_outcome *outcome = levin_trainer_outcome(trainer);
    double loss = 0;
    (void)levin_trainer_metric(trainer, "test_loss", &loss);
    printf("%s|%d|%d|%d|%d|%.9g|%s\n", deed, levin_is_rank_zero(), getpid(), status,
           outcome->world_size, loss, status == LEVIN_OK ? "" : error->message);
    (void)fflush(stdout);
}

static void *fit(void *unused)
{
    levin_error error;
    print_outcome("fit", levin_trainer_fit(trainer, &error), &error);
    return unused;
}

static levin_status perform(char *word, levin_error *error)
{
    const levin_bytes *all = NULL;
    pthread_t thread;
    if (strcmp(word, "fit") == 0) {
        fit(NULL);
    } else if (strcmp(word, "test") == 0) {
        print_outcome(word, levin_trainer_test(trainer, error), error);
    } else if (strcmp(word, "gather") == 0) {
        print_outcome(word, levin_trainer_gather(trainer, (levin_bytes){word, 1}, &all, error),
                      error);
    } else if (strcmp(word, "new") == 0) {
        levin_trainer_destroy(trainer);
        trainer = NULL;
        return levin_trainer_create(0, &trainer, error);
    } else if (strcmp(word, "thread") == 0) {
        if (pthread_create(&thread, NULL, fit, NULL) != 0 || pthread_join(thread, NULL) != 0)
            return levin_fail(error, LEVIN_FAILED, "cannot run a thread");
    } else if (strcmp(word, "chdir") == 0) {
        return chdir("sub") == 0 ? LEVIN_OK : levin_fail(error, LEVIN_FAILED, "no folder sub");
    } else if (strcmp(word, "desert") == 0) {
        return levin_is_rank_zero() ? LEVIN_OK : LEVIN_STOPPED;
    } else {
        return levin_trainer_parse(trainer, 1, &word, error);
    }
    return LEVIN_OK;
}

int main(int count, char **words)
{
    levin_error error;
    levin_status status = levin_trainer_create(0, &trainer, &error);
    for (int i = 1; status == LEVIN_OK && i < count; i++)
        status = perform(words[i], &error);
    levin_trainer_destroy(trainer);
    if (status == LEVIN_OK || status == LEVIN_STOPPED)
        return 0;
    (void)fprintf(stderr, "%s\n", error.message);
    return 1;
}

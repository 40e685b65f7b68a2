/* Levin as a library, with a callback that is part of the program. It takes the options of
 * `levin fit`:
 *
 *     ./train --strategy=ddp --devices=2 --max-steps=100
 */
#include <levin/callback.h>
#include <levin/trainer.h>

static levin_status count_steps(void *self, const levin_event *event, levin_error *error)
{
    const levin_host *host = self;
    (void)error;
    *(int *)host->user += event->kind == LEVIN_EVENT_STEP_END;
    return LEVIN_OK;
}

static const levin_callback counter = {.struct_size = sizeof counter, .event = count_steps};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &counter};
static const levin_identity identity = LEVIN_IDENTITY(LEVIN_KIND_CALLBACK, "count", "", "1", 0, "");

static levin_status train(levin_trainer *trainer, int argc, char **argv, levin_error *error)
{
    static int steps;
    LEVIN_TRY(levin_trainer_register(trainer, &identity, &plugin, &steps, error));
    LEVIN_TRY(levin_trainer_set(trainer, "callbacks", "count", error));
    LEVIN_TRY(levin_trainer_parse(trainer, argc - 1, argv + 1, error));
    LEVIN_TRY(levin_trainer_fit(trainer, error));

    const levin_outcome *outcome = levin_trainer_outcome(trainer);
    if (outcome->rank != 0)
        return LEVIN_OK;
    printf("%s on %s, %d ranks, %d steps seen here\n", outcome->strategy, outcome->device,
           outcome->world_size, steps);
    double accuracy = 0;
    if (levin_trainer_metric(trainer, "test_acc", &accuracy))
        printf("test accuracy %.4f\n", accuracy);
    const char *name = levin_trainer_parameter(trainer, 0);
    levin_tensor weights;
    LEVIN_TRY(levin_trainer_weights(trainer, name, &weights, error));
    printf("%s starts with %.9g\n", name, *(const float *)weights.data);
    return LEVIN_OK;
}

int main(int argc, char **argv)
{
    levin_trainer *trainer = NULL;
    levin_error error;
    levin_status status = levin_trainer_create(0, &trainer, &error);
    if (status == LEVIN_OK)
        status = train(trainer, argc, argv, &error);
    /* When several ranks fail together, only one reports the error. */
    if (status != LEVIN_OK && !(trainer && levin_trainer_outcome(trainer)->silent))
        fprintf(stderr, "train: %s\n", error.message);
    levin_trainer_destroy(trainer);
    return status != LEVIN_OK;
}

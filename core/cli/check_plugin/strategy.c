/* A strategy must resolve soundly, and train as faithfully as it claims to. */
#include "core/cli/check_plugin/check.h"

#include <levin/strategy.h>

static levin_status resolve(const instance *strategy, int32_t launched, int32_t ranks,
                            levin_choice *choice, levin_error *error)
{
    const levin_situation situation = {sizeof situation, launched, ranks,
                                       launched ? "torchelastic" : "local", "cpu"};
    *choice = (levin_choice){.struct_size = sizeof *choice};
    error->message[0] = '\0';
    return ((const levin_strategy *)strategy->table)
        ->resolve(strategy->self, &situation, choice, error);
}

static levin_status resolves_once(check_env *self, const instance *strategy, int32_t launched,
                                  int32_t ranks, levin_error *error)
{
    levin_choice choice, again;
    if (resolve(strategy, launched, ranks, &choice, error) != LEVIN_OK) {
        EXPECT(error->message[0], "it refuses %d ranks without a message.", ranks);
        return LEVIN_OK;
    }
    LEVIN_TRY(resolve(strategy, launched, ranks, &again, error));
    EXPECT(choice.launch == again.launch && !choice.replacement == !again.replacement,
           "it answers the same question in two ways.");
    plugin_entry *replacement = NULL;
    if (choice.replacement)
        return registry_find(self->context.plugins, LEVIN_KIND_STRATEGY, choice.replacement,
                             &replacement, error);
    EXPECT(choice.launch >= LEVIN_LAUNCH_NONE && choice.launch <= LEVIN_LAUNCH_DELEGATE,
           "for %d ranks it sets neither `launch` nor `replacement`.", ranks);
    EXPECT(choice.launch != LEVIN_LAUNCH_DELEGATE ||
               ((const levin_strategy *)strategy->table)->launch,
           "it asks for LEVIN_LAUNCH_DELEGATE, but has no `launch` slot.");
    return LEVIN_OK;
}

static levin_status resolves(check_env *self, levin_error *error)
{
    instance *strategy = NULL;
    LEVIN_TRY(check_create(self, &strategy, error));
    for (int32_t ranks = 1; ranks <= 5; ranks++)
        for (int32_t launched = 0; launched <= 1; launched++)
            LEVIN_TRY(resolves_once(self, strategy, launched, ranks, error));
    return LEVIN_OK;
}

/* Skips the check unless the strategy trains here, and claims to do so at least that faithfully. */
static levin_status require(check_env *self, int32_t fidelity, const levin_strategy **table,
                            levin_error *error)
{
    instance *strategy = NULL;
    levin_choice choice;
    LEVIN_TRY(check_create(self, &strategy, error));
    *table = strategy->table;
    const int32_t claimed = (*table)->fidelity;
    if (claimed > fidelity)
        return levin_fail(error, CHECK_SKIPPED, "it declares itself %s.",
                          claimed == LEVIN_STRATEGY_STUB ? "a stub, which only resolves"
                                                         : "approximate");
    if (resolve(strategy, 0, 2, &choice, error) == LEVIN_OK &&
        choice.launch == LEVIN_LAUNCH_DELEGATE)
        return levin_fail(error, CHECK_SKIPPED,
                          "its ranks run elsewhere, on a service of its own.");
    return LEVIN_OK;
}

static levin_status if_it_trains(check_env *self, levin_error *error)
{
    const levin_strategy *table = NULL;
    return require(self, LEVIN_STRATEGY_APPROXIMATE, &table, error);
}

static levin_status if_exact(check_env *self, levin_error *error)
{
    const levin_strategy *table = NULL;
    return require(self, LEVIN_STRATEGY_EXACT, &table, error);
}

static levin_status if_it_rounds(check_env *self, levin_error *error)
{
    const levin_strategy *table = NULL;
    LEVIN_TRY(require(self, LEVIN_STRATEGY_EXACT, &table, error));
    NEED_SLOT(table, rounded_weights);
    return LEVIN_OK;
}

static levin_status if_it_revises(check_env *self, levin_error *error)
{
    const levin_strategy *table = NULL;
    LEVIN_TRY(require(self, LEVIN_STRATEGY_EXACT, &table, error));
    NEED_SLOT(table, revise);
    return LEVIN_OK;
}

const check strategy_checks[] = {
    {"accepts, hands over or refuses, always alike", resolves},
    {"lowers the loss on two ranks", check_learns, "--devices=2 " SMALL_MLP,
     .prepare = if_it_trains},
    {"gives one process's weights on one rank, where it may update early", check_same_weights,
     SMALL_MLP, "--devices=1", if_exact},
    {"gives them on one with clipping, where it may not", check_same_weights,
     SMALL_MLP " --gradient-clip-val=0.5", "--devices=1", if_exact},
    {"gives them on three, with accumulation, clipping and idle ranks", check_same_weights,
     SMALL_MLP " --gradient-clip-val=0.5", "--devices=3 --accumulate-grad-batches=2", if_exact},
    {"gives them on two, with tied and frozen weights", check_same_weights,
     SMALL_GPT " --freeze=h.0.*", "--devices=2", if_exact},
    /* bf16 magnifies any difference in rounding, but a sum over two ranks has no order. */
    {"gives ddp's weights through its bf16 copies", check_same_weights,
     SMALL_GPT " --freeze=h.0.* --precision=bf16-mixed", "--devices=2", if_it_rounds,
     .reference = "--strategy=ddp --devices=2"},
    {"swaps in the average of the weights through `revise`", check_same_weights,
     SMALL_MLP " --ema.decay=0.9 --val-check-interval=2", "--devices=2", if_it_revises},
    {"resumes bit for bit", check_resumes, "--devices=2 " SMALL_MLP, .prepare = if_exact},
    {0},
};

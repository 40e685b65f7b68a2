/* Registers the plugins whose sources are linked in, and trains with the options given. Each source
 * is compiled with AFTER_PLUGIN defined and this file included after it. */
#include <levin/trainer.h>

typedef struct linked {
    const struct linked *next;
    const levin_identity *identity;
    const levin_plugin *plugin;
} linked;

extern const linked *first_linked;

#ifdef AFTER_PLUGIN

__attribute__((constructor)) static void link_plugin(void)
{
    static linked entry;
    entry = (linked){first_linked, &levin_plugin_note.identity, &plugin};
    first_linked = &entry;
}

#else

const linked *first_linked;

static levin_status train(levin_trainer *trainer, int count, char **words, levin_error *error)
{
    for (const linked *each = first_linked; each; each = each->next)
        LEVIN_TRY(levin_trainer_register(trainer, each->identity, each->plugin, NULL, error));
    LEVIN_TRY(levin_trainer_parse(trainer, count, words, error));
    LEVIN_TRY(levin_trainer_fit(trainer, error));
    if (levin_trainer_outcome(trainer)->rank == 0)
        puts(levin_trainer_outcome(trainer)->json);
    return LEVIN_OK;
}

int main(int count, char **words)
{
    levin_trainer *trainer = NULL;
    levin_error error;
    levin_status status = levin_trainer_create(0, &trainer, &error);
    if (status == LEVIN_OK)
        status = train(trainer, count - 1, words + 1, &error);
    if (status != LEVIN_OK)
        (void)fprintf(stderr, "%s\n", error.message);
    levin_trainer_destroy(trainer);
    return status != LEVIN_OK;
}

#endif

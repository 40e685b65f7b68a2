/* A hub is checked with the model that --model=HUB:NAME names. */
#include "core/checkpoint/hub.h"
#include "core/cli/check_plugin/check.h"

#include <string.h>
#include <sys/stat.h>

static levin_status gives_a_folder_and_its_commit(check_env *self, levin_error *error)
{
    const options *set = self->context.options;
    const char *given = options_get(set, "model")->text;
    const size_t length = strlen(self->identity.name);
    if (strncmp(given, self->identity.name, length) != 0 || given[length] != ':')
        return levin_fail(error, CHECK_SKIPPED, "give it a model, with --model=%s:NAME.",
                          self->identity.name);
    LEVIN_TRY(hub_fetch(&self->context, "model", false, error));
    const char *folder = options_get(set, "model")->text;
    struct stat about;
    EXPECT(stat(folder, &about) == 0 && S_ISDIR(about.st_mode), "%.900s is not a folder.", folder);
    return hub_fetch(&self->context, "model", true, error);
}

const check hub_checks[] = {
    {"gives a folder, and a commit that leads to it again", gives_a_folder_and_its_commit},
    {0},
};

/* What every plugin must do, whatever its kind. */
#include "core/cli/check_plugin/check.h"

#include <dirent.h>

static levin_status loads(check_env *self, levin_error *error)
{
    loaded_plugin loaded;
    LEVIN_TRY(registry_load(self->context.plugins, self->entry, &loaded, error));
    for (uint32_t i = 0; i < loaded.plugin->option_count; i++) {
        const levin_option *option = &loaded.plugin->options[i];
        EXPECT(option->help && *option->help, "its option '%s' has no text for --help.",
               option->name);
    }
    EXPECT(!loaded.plugin->save_state == !loaded.plugin->load_state,
           "it has only one of `save_state` and `load_state`.");
    LEVIN_TRY(instance_declare(&self->context, self->entry, error));
    const char *const others[] = {self->identity.kind == LEVIN_KIND_MODEL ? "data." : NULL, NULL};
    return options_check_known(self->context.options, others, error);
}

static int count_entries(const char *path)
{
    int count = 0;
    DIR *folder = opendir(path);
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

static levin_status create_has_no_side_effects(check_env *self, levin_error *error)
{
    /* Loading may start a library's own threads, which `create` cannot help. */
    LEVIN_TRY(instance_declare(&self->context, self->entry, error));
    const int threads = count_entries("/proc/self/task");
    const int descriptors = count_entries("/proc/self/fd"), files = count_entries(self->folder);
    instance *pair[2];
    for (int i = 0; i < 2; i++)
        LEVIN_TRY(instance_create_unprobed(&self->context, self->entry, &pair[i], error));
    EXPECT(count_entries("/proc/self/task") <= threads,
           "`create` starts a thread, which would not survive the fork of ddp_spawn.");
    EXPECT(count_entries(self->folder) == files,
           "`create` writes a file, although it also runs for `levin plan`.");
    for (int i = 0; i < 2; i++)
        instance_destroy(pair[i]);
    EXPECT(count_entries("/proc/self/fd") <= descriptors, "`destroy` leaves a descriptor open.");
    return LEVIN_OK;
}

static levin_status works_here(check_env *self, levin_error *error)
{
    instance *created = NULL;
    return check_create(self, &created, error) == LEVIN_OK ? LEVIN_OK : CHECK_SKIPPED;
}

const check common_checks[] = {
    {"loads, with its required slots and sound options", loads},
    {"can be created twice, and starts nothing by it", create_has_no_side_effects},
    {"says that it can work on this machine", works_here},
    {0},
};

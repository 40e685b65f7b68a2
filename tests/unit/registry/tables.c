#include "core/registry/registry.h"

#include <criterion/criterion.h>
#include <levin/callback.h>
#include <stdlib.h>
#include <string.h>

static const levin_identity identity =
    LEVIN_IDENTITY(LEVIN_KIND_CALLBACK, "mine", "", "1", 0, "For the tests");

static registry *plugins;
static levin_error error;

static void set_up(void)
{
    cr_assert_eq(registry_create(&plugins, &error), LEVIN_OK);
}

static void tear_down(void)
{
    registry_destroy(plugins);
}

TestSuite(tables, .init = set_up, .fini = tear_down);

static levin_status on_event(void *self, const levin_event *event, levin_error *failure)
{
    (void)self, (void)event, (void)failure;
    return LEVIN_OK;
}

static void on_span(void *self, const levin_span *span)
{
    (void)self, (void)span;
}

static const levin_callback *register_table(const levin_callback *table)
{
    const levin_plugin plugin = {.struct_size = sizeof plugin, .table = table};
    loaded_plugin loaded;
    if (registry_add(plugins, &identity, &plugin, NULL, &error) != LEVIN_OK)
        return NULL;
    plugin_entry *entry = registry_lookup(plugins, LEVIN_KIND_CALLBACK, "mine");
    cr_assert_eq(registry_load(plugins, entry, &loaded, &error), LEVIN_OK);
    return loaded.plugin->table;
}

Test(tables, what_lies_past_an_older_tables_size_is_zero)
{
    const levin_callback older = {offsetof(levin_callback, span), NULL, on_event, on_span};
    const levin_callback *copy = register_table(&older);
    cr_assert(copy && copy->event == on_event && !copy->span);
    cr_assert_eq(copy->struct_size, sizeof *copy);
}

Test(tables, what_a_newer_table_adds_is_left_out)
{
    struct {
        levin_callback known;
        char later[4096];
    } newer = {{sizeof newer, NULL, on_event, on_span}};
    memset(newer.later, 0xff, sizeof newer.later);
    const levin_callback *copy = register_table(&newer.known);
    cr_assert(copy && copy->event == on_event && copy->span == on_span);
    cr_assert_eq(copy->struct_size, sizeof *copy);
}

Test(tables, a_required_slot_past_the_size_counts_as_missing)
{
    const levin_callback cut = {offsetof(levin_callback, event), NULL, on_event, NULL};
    cr_assert_null(register_table(&cut));
    cr_assert_not_null(strstr(error.message, "required slot `event`"), "%s", error.message);
    cr_assert_null(registry_lookup(plugins, LEVIN_KIND_CALLBACK, "mine"));
}

Test(tables, a_programs_plugin_wins_over_a_file_and_over_its_own_earlier_one)
{
    const levin_callback table = {sizeof table, NULL, on_event, NULL};
    const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};
    const levin_identity built_in =
        LEVIN_IDENTITY(LEVIN_KIND_CALLBACK, "throughput", "", "", 0, "");
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/plugins/.libs", getenv("LEVIN_BUILD"));
    const levin_value folder = {.text = path}, folders = {.count = 1, .items = &folder};
    cr_assert_eq(registry_scan(plugins, &folders, &error), LEVIN_OK, "%s", error.message);
    cr_assert_not_null(registry_lookup(plugins, LEVIN_KIND_CALLBACK, "throughput"));

    int users[2];
    for (int i = 0; i < 2; i++)
        cr_assert_eq(registry_add(plugins, &built_in, &plugin, &users[i], &error), LEVIN_OK);
    cr_assert_eq(registry_scan(plugins, &folders, &error), LEVIN_OK);
    loaded_plugin loaded;
    plugin_entry *entry = registry_lookup(plugins, LEVIN_KIND_CALLBACK, "throughput");
    cr_assert_eq(registry_load(plugins, entry, &loaded, &error), LEVIN_OK);
    cr_assert_eq(loaded.user, &users[1]);
}

/* Refuses options that nothing has declared, and says what was probably meant. */
#include "core/config/names.h"
#include "core/config/option_store.h"
#include "sdk/support/comma_list.h"

#include <string.h>

static int has_prefix(const char *name, const char *const *prefixes)
{
    for (; prefixes && *prefixes; prefixes++)
        if (strncmp(name, *prefixes, strlen(*prefixes)) == 0)
            return 1;
    return 0;
}

static int is_unknown(const option *entry, const char *const *later)
{
    return !entry->declared && entry->value.source == LEVIN_FROM_USER &&
           !has_prefix(entry->name, later);
}

/* The declared option that `name` was probably meant to be, or NULL. */
static const char *guess_option(const options *self, const char *name)
{
    name_guess guess = {.wanted = name};
    for (const option *entry = self->first; entry; entry = entry->next)
        if (entry->declared)
            name_guess_offer(&guess, entry->name);
    const char *usual = name_usual(name);
    return usual ? usual : name_guess_is_close(&guess) ? guess.nearest : NULL;
}

/* For a name such as optimizer.amsgrad, a sentence on the options that do have its prefix. */
static void describe_prefix(const options *self, const char *name, char *hint, size_t size)
{
    const char *dot = strchr(name, '.');
    if (!dot)
        return;
    const int length = (int)(dot + 1 - name);
    char known[400] = "";
    for (const option *entry = self->first; entry; entry = entry->next)
        if (entry->declared && strncmp(entry->name, name, (size_t)length) == 0)
            comma_list_add(known, sizeof known, entry->name + length);
    if (known[0])
        (void)snprintf(hint, size, " In this run, --%.*s* takes %s.", length, name, known);
    else
        (void)snprintf(hint, size, " A plugin's options exist only in a run that uses it.");
}

static levin_status refuse_unknown(const options *self, const char *name, int has_config,
                                   levin_error *error)
{
    const char *where = has_config ? ", on the command line or in --config" : "";
    char hint[600] = "";
    describe_prefix(self, name, hint, sizeof hint);
    const char *meant = guess_option(self, name);
    if (meant)
        return levin_fail(error, LEVIN_INVALID, "unknown option --%s%s. Did you mean --%s?%s", name,
                          where, meant, hint);
    return levin_fail(error, LEVIN_INVALID,
                      "unknown option --%s%s.%s --help lists them all, and the manual's "
                      "reference/lightning.md has the counterparts of Lightning's arguments.",
                      name, where, hint);
}

/* The lines of a message, as many as it has room for. */
typedef struct listing {
    char text[840];
    size_t omitted;
} listing;

static void add_line(listing *self, const char *line)
{
    const size_t used = strlen(self->text), room = sizeof self->text - used;
    if (strlen(line) + strlen("\n  ") < room)
        (void)snprintf(self->text + used, room, "\n  %.800s", line);
    else
        self->omitted++;
}

static levin_status refuse_all(const options *self, const char *const *later, levin_error *error)
{
    listing lines = {0};
    for (size_t at = 0; at < self->refused.size; at += strlen(self->refused.data + at) + 1)
        add_line(&lines, self->refused.data + at);
    for (const option *entry = self->first; entry; entry = entry->next) {
        if (!is_unknown(entry, later))
            continue;
        char line[3 * NAME_SIZE];
        const char *meant = lines.omitted ? NULL : guess_option(self, entry->name);
        (void)snprintf(line, sizeof line, "unknown option --%s%s%s%s", entry->name,
                       meant ? ". Did you mean --" : "", meant ? meant : "", meant ? "?" : "");
        add_line(&lines, line);
    }
    char more[48] = "";
    if (lines.omitted)
        (void)snprintf(more, sizeof more, "\n  and %zu more", lines.omitted);
    return levin_fail(
        error, LEVIN_INVALID,
        "cannot honour these settings:%s%s\nRemove or change them. --help lists the "
        "options%s.",
        lines.text, more,
        self->refused.size ? ", and reference/lightning-cli.md what is read of Lightning's" : "");
}

levin_status options_refuse(options *self, const char *setting, levin_error *error)
{
    lock(self);
    const levin_status status = buffer_append(&self->refused, setting, strlen(setting) + 1, error);
    unlock(self);
    return status;
}

levin_status options_check_known(const options *self, const char *const *later, levin_error *error)
{
    const int has_config = options_given(self, "config") != NULL;
    const char *unknown = NULL;
    size_t count = 0;
    lock(self);
    for (const option *entry = self->first; entry; entry = entry->next)
        if (is_unknown(entry, later) && count++ == 0)
            unknown = entry->name;
    const levin_status status = self->refused.size || count > 1 ? refuse_all(self, later, error)
                                : unknown ? refuse_unknown(self, unknown, has_config, error)
                                          : LEVIN_OK;
    unlock(self);
    return status;
}

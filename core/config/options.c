#include "core/config/options.h"

#include "core/config/option_store.h"

#include <stdlib.h>
#include <string.h>

/* Returns 0 if the name does not fit. */
static int full_name(char full[NAME_SIZE], const char *prefix, const char *name)
{
    static const char ignored[] = "trainer.";
    if (!prefix && strncmp(name, ignored, strlen(ignored)) == 0)
        name += strlen(ignored);
    const int length =
        snprintf(full, NAME_SIZE, "%s%s%s", prefix ? prefix : "", prefix ? "." : "", name);
    for (char *mark = full; (mark = strchr(mark, '_'));)
        *mark = '-';
    return length > 0 && length < NAME_SIZE;
}

static option *find(const options *self, const char *prefix, const char *name)
{
    char full[NAME_SIZE];
    option *entry = full_name(full, prefix, name) ? self->first : NULL;
    while (entry && strcmp(entry->name, full) != 0)
        entry = entry->next;
    return entry;
}

static levin_status find_or_add(options *self, const char *prefix, const char *name, option **found,
                                levin_error *error)
{
    char full[NAME_SIZE];
    if (!full_name(full, prefix, name))
        return levin_fail(error, LEVIN_INVALID, "'--%.200s' is not an option's name.", name);
    option **link = &self->first;
    while (*link && strcmp((*link)->name, full) != 0)
        link = &(*link)->next;
    if (!*link) {
        *link = calloc(1, sizeof **link);
        if (!*link)
            return out_of_memory(error);
        memcpy((*link)->name, full, sizeof full);
    }
    *found = *link;
    return LEVIN_OK;
}

static void update_field(const option *entry)
{
    if (entry->field)
        memcpy(entry->field, (const char *)&entry->value + entry->field_offset, entry->field_size);
}

static levin_status parse(const levin_option *schema, const char *given, buffer *expanded,
                          levin_value *value, levin_error *error)
{
    const char *text = given ? given : schema->fallback;
    if (text && (schema->type & ~LEVIN_OPTION_LIST) == LEVIN_OPTION_PATH)
        LEVIN_TRY(value_expand(schema, text, expanded, error));
    return value_parse(schema, schema->name, expanded->data ? expanded->data : text, value, error);
}

/* Gives an option a declaration and a text, either of which may be NULL; or changes nothing. */
static levin_status assign(option *entry, const declaration *declared, const char *text,
                           int32_t source, levin_error *error)
{
    levin_value value = {.text = text};
    buffer expanded = {0};
    const levin_status status =
        declared ? parse(&declared->schema, text, &expanded, &value, error) : LEVIN_OK;
    buffer_free(status == LEVIN_OK ? &entry->expanded : &expanded);
    LEVIN_TRY(status);
    entry->expanded = expanded;
    entry->is_located = 0;
    value.source = text ? source : LEVIN_FROM_DEFAULT;
    for (uint32_t i = 0; i < value.count; i++)
        ((levin_value *)value.items)[i].source = value.source;
    value_free(&entry->value);
    entry->value = value;
    entry->declared = declared;
    update_field(entry);
    return LEVIN_OK;
}

void options_bind(options *self, const char *name, void *field, size_t offset, size_t size)
{
    option *entry = find(self, NULL, name);
    entry->field = field;
    entry->field_offset = offset;
    entry->field_size = size;
    update_field(entry);
}

levin_status options_create(options **self, levin_error *error)
{
    *self = calloc(1, sizeof **self);
    if (!*self)
        return out_of_memory(error);
    pthread_mutex_init(&(*self)->lock, NULL);
    return LEVIN_OK;
}

static void declaration_free(declaration *declared)
{
    free(declared->title);
    free(declared);
}

void options_destroy(options *self)
{
    if (!self)
        return;
    for (option *entry = self->first, *next = NULL; entry; entry = next) {
        next = entry->next;
        value_free(&entry->value);
        buffer_free(&entry->expanded);
        free(entry->given);
        free(entry);
    }
    for (declaration *declared = self->declarations, *next = NULL; declared; declared = next) {
        next = declared->next;
        declaration_free(declared);
    }
    buffer_free(&self->refused);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static levin_status set(options *self, const char *name, const char *text, int32_t source,
                        levin_error *error)
{
    option *entry = NULL;
    LEVIN_TRY(find_or_add(self, NULL, name, &entry, error));
    if (entry->value.source > source)
        return LEVIN_OK;
    char *copy = text ? strdup(text) : NULL;
    if (text && !copy)
        return out_of_memory(error);
    const levin_status status = assign(entry, entry->declared, copy, source, error);
    free(status == LEVIN_OK ? entry->given : copy);
    if (status == LEVIN_OK)
        entry->given = copy;
    return status;
}

levin_status options_set(options *self, const char *name, const char *text, int32_t source,
                         levin_error *error)
{
    lock(self);
    const levin_status status = set(self, name, text, source, error);
    unlock(self);
    return status;
}

static levin_status locate(options *self, const char *name, const char *remote, const char *local,
                           levin_error *error)
{
    option *entry = find(self, NULL, name);
    buffer path = {0};
    LEVIN_TRY(set(self, name, remote, entry->value.source, error));
    LEVIN_TRY(buffer_append(&path, local, strlen(local), error));
    buffer_free(&entry->expanded);
    entry->expanded = path;
    entry->value.text = path.data;
    entry->is_located = 1;
    update_field(entry);
    return LEVIN_OK;
}

levin_status options_locate(options *self, const char *name, const char *remote, const char *local,
                            levin_error *error)
{
    lock(self);
    const levin_status status = locate(self, name, remote, local, error);
    unlock(self);
    return status;
}

static int is_option(const char *word)
{
    return word[0] == '-' && word[1] == '-';
}

/* These options may not be repeated. Other programs accumulate their values, so keeping only the
 * last would drop one without the user's knowing. */
static const char *const ONCE[] = {"config",
                                   "callbacks",
                                   "freeze",
                                   "train-only",
                                   "no-decay",
                                   "plugin-dir",
                                   "param-groups.lr-factor",
                                   "param-groups.weight-decay"};

static levin_status refuse_repeat(const char *name, const char *text, const char **seen,
                                  levin_error *error)
{
    char full[NAME_SIZE];
    if (!full_name(full, NULL, name))
        return LEVIN_OK;
    for (size_t i = 0; i < LEVIN_COUNT(ONCE); i++) {
        if (strcmp(full, ONCE[i]) != 0)
            continue;
        if (seen[i] && strcmp(seen[i], text) != 0)
            return levin_fail(error, LEVIN_INVALID, "--%s is given twice. %s", full,
                              i == 0 ? "Join the files, with a line of --- between them."
                                     : "Give one list, with commas between its items.");
        seen[i] = text;
    }
    return LEVIN_OK;
}

levin_status options_parse(options *self, int count, char *const *arguments, levin_error *error)
{
    const char *seen[LEVIN_COUNT(ONCE)] = {0};
    for (int i = 0; i < count; i++) {
        const char *word = arguments[i], *equals = strchrnul(word, '=');
        if (!is_option(word) || equals == word + 2 || equals - word >= NAME_SIZE)
            return levin_fail(error, LEVIN_INVALID,
                              "'%.200s' is not an option. Options look like --name=value.", word);
        char name[NAME_SIZE] = {0};
        memcpy(name, word + 2, (size_t)(equals - word - 2));
        const char *text = "true";
        if (*equals)
            text = equals + 1;
        else if (i + 1 < count && !is_option(arguments[i + 1]))
            text = arguments[++i];
        LEVIN_TRY(refuse_repeat(name, text, seen, error));
        LEVIN_TRY(options_set(self, name, text, LEVIN_FROM_USER, error));
    }
    return LEVIN_OK;
}

static int same_text(const char *left, const char *right)
{
    return left && right ? strcmp(left, right) == 0 : left == right;
}

static int same_rules(const levin_option *left, const levin_option *right)
{
    return left->type == right->type && same_text(left->fallback, right->fallback) &&
           same_text(left->allowed, right->allowed);
}

static levin_status declare(options *self, const char *prefix, const char *title,
                            const levin_option *schema, size_t uses, levin_error *error)
{
    option *entry = NULL;
    LEVIN_TRY(find_or_add(self, prefix, schema->name, &entry, error));
    if (entry->declared && same_rules(&entry->declared->schema, schema)) {
        ((declaration *)entry->declared)->uses += uses;
        return LEVIN_OK;
    }
    declaration *added = malloc(sizeof *added);
    if (!added)
        return out_of_memory(error);
    *added = (declaration){.schema = *schema, .title = strdup(title ? title : ""), .uses = uses};
    added->schema.name = entry->name;
    const levin_status status = added->title
                                    ? assign(entry, added, entry->given, entry->value.source, error)
                                    : out_of_memory(error);
    if (status != LEVIN_OK) {
        declaration_free(added);
        return status;
    }
    declaration **link = &self->declarations;
    while (*link)
        link = &(*link)->next;
    *link = added;
    return LEVIN_OK;
}

static void withdraw(options *self, const char *prefix, const levin_option *schema)
{
    option *entry = find(self, prefix, schema->name);
    declaration **found = NULL;
    for (declaration **link = &self->declarations; entry && *link; link = &(*link)->next)
        if ((*link)->schema.name == entry->name && same_rules(&(*link)->schema, schema))
            found = link;
    if (!found || --(*found)->uses > 0)
        return;
    declaration *gone = *found;
    *found = gone->next;
    const declaration *latest = NULL;
    for (const declaration *declared = self->declarations; declared; declared = declared->next)
        if (declared->schema.name == entry->name)
            latest = declared;
    levin_error ignored;
    if (assign(entry, latest, entry->given, entry->value.source, &ignored) != LEVIN_OK)
        (void)assign(entry, NULL, entry->given, entry->value.source, &ignored);
    declaration_free(gone);
}

levin_status options_declare(options *self, const char *prefix, const char *title,
                             const levin_option *schema, size_t count, levin_error *error)
{
    for (size_t i = 0; i < count; i++) {
        lock(self);
        const levin_status status = declare(self, prefix, title, &schema[i], 1, error);
        unlock(self);
        if (status != LEVIN_OK) {
            options_withdraw(self, prefix, schema, i);
            return status;
        }
    }
    return LEVIN_OK;
}

void options_withdraw(options *self, const char *prefix, const levin_option *schema, size_t count)
{
    lock(self);
    for (size_t i = 0; i < count; i++)
        withdraw(self, prefix, &schema[i]);
    unlock(self);
}

static levin_status copy_into(const options *self, options *copy, levin_error *error)
{
    for (const option *entry = self->first; entry; entry = entry->next)
        LEVIN_TRY(set(copy, entry->name, NULL, LEVIN_FROM_DEFAULT, error));
    for (const declaration *declared = self->declarations; declared; declared = declared->next)
        LEVIN_TRY(declare(copy, NULL, declared->title, &declared->schema, declared->uses, error));
    for (const option *entry = self->first; entry; entry = entry->next) {
        if (entry->given)
            LEVIN_TRY(set(copy, entry->name, entry->given, entry->value.source, error));
        if (entry->is_located)
            LEVIN_TRY(locate(copy, entry->name, entry->given, entry->value.text, error));
    }
    const buffer *refused = &self->refused;
    return refused->size ? buffer_append(&copy->refused, refused->data, refused->size, error)
                         : LEVIN_OK;
}

levin_status options_copy(const options *self, options **copy, levin_error *error)
{
    LEVIN_TRY(options_create(copy, error));
    lock(self);
    const levin_status status = copy_into(self, *copy, error);
    unlock(self);
    if (status != LEVIN_OK) {
        options_destroy(*copy);
        *copy = NULL;
    }
    return status;
}

const levin_value *options_get(const options *self, const char *name)
{
    static const levin_value nothing;
    lock(self);
    const option *entry = find(self, NULL, name);
    unlock(self);
    return entry ? &entry->value : &nothing;
}

const char *options_given(const options *self, const char *name)
{
    lock(self);
    const option *entry = find(self, NULL, name);
    unlock(self);
    return entry ? entry->given : NULL;
}

int options_is_path(const options *self, const char *name)
{
    lock(self);
    const option *entry = find(self, NULL, name);
    const int is_path =
        entry && entry->declared && entry->declared->schema.type == LEVIN_OPTION_PATH;
    unlock(self);
    return is_path;
}

const char *options_portable(const options *self, const char *name)
{
    lock(self);
    const option *entry = find(self, NULL, name);
    unlock(self);
    return !entry ? NULL : entry->is_located ? entry->given : entry->value.text;
}

levin_status options_encode(const options *self, const char *name, const char *text,
                            buffer *encoded, levin_error *error)
{
    lock(self);
    const option *entry = find(self, NULL, name);
    const levin_option *schema = entry && entry->declared ? &entry->declared->schema : NULL;
    const levin_status status = value_encode(schema, text, encoded, error);
    unlock(self);
    return status;
}

void options_fix(options *self, const char *name)
{
    lock(self);
    option *entry = name ? find(self, NULL, name) : NULL;
    if (entry)
        entry->is_fixed = 1;
    self->all_fixed |= !name;
    unlock(self);
}

int options_is_fixed(const options *self, const char *name)
{
    lock(self);
    const option *entry = name ? find(self, NULL, name) : NULL;
    const int fixed = self->all_fixed || (entry && entry->is_fixed);
    unlock(self);
    return fixed;
}

const char *options_name(const options *self, size_t index)
{
    lock(self);
    const option *entry = self->first;
    while (entry && (!(entry->given || entry->declared) || index-- > 0))
        entry = entry->next;
    unlock(self);
    return entry ? entry->name : NULL;
}

const char *options_first_under(const options *self, const char *prefix)
{
    char full[NAME_SIZE];
    lock(self);
    const option *entry = full_name(full, NULL, prefix) ? self->first : NULL;
    while (entry && !(entry->given && strncmp(entry->name, full, strlen(full)) == 0))
        entry = entry->next;
    unlock(self);
    return entry ? entry->name : NULL;
}

const declaration *options_next_declared(const options *self, const declaration *previous)
{
    for (const declaration *declared = previous ? previous->next : self->declarations; declared;
         declared = declared->next) {
        const option *entry = find(self, NULL, declared->schema.name);
        if (entry && entry->declared == declared)
            return declared;
    }
    return NULL;
}

/* A set of options: text by name, which gains types and defaults as schemas are declared.
 *
 * Values arrive before the plugins that define them are loaded. So a value is first kept as text
 * with its source, is parsed when its option is declared, and is an error if it never is. Names are
 * kept with `-` for `_`, and without a `trainer.` prefix. Several threads may set, declare and get
 * at once. */
#ifndef LEVIN_CORE_OPTIONS_H
#define LEVIN_CORE_OPTIONS_H

#include "core/config/values.h"

typedef struct options options;

levin_status options_create(options **self, levin_error *error);
levin_status options_copy(const options *self, options **copy, levin_error *error);
void options_destroy(options *self);

/* Sets a value unless it has one from a later source, checking it if it is declared. NULL takes the
 * value back. */
levin_status options_set(options *self, const char *name, const char *text, int32_t source,
                         levin_error *error);
/* Gives a declared path option that has a value the value `remote`, and the text `local`: the place
 * on this machine of what that names. */
levin_status options_locate(options *self, const char *name, const char *remote, const char *local,
                            levin_error *error);
/* Reads `--name=value`, `--name value`, and `--name` alone as "true", all as LEVIN_FROM_USER. */
levin_status options_parse(options *self, int count, char *const *arguments, levin_error *error);
/* Reads a YAML file, which may be LightningCLI's, as LEVIN_FROM_USER, below the values that the
 * user has already given. */
levin_status options_load(options *self, const char *path, levin_error *error);

/* Declares `prefix`.NAME, or NAME if the prefix is NULL, for each entry of a schema, and checks the
 * values given. `title` heads them in the help. Declaring a name again is harmless. */
levin_status options_declare(options *self, const char *prefix, const char *title,
                             const levin_option *schema, size_t count, levin_error *error);
/* Undoes one such call that succeeded. */
void options_withdraw(options *self, const char *prefix, const levin_option *schema, size_t count);
/* Notes a setting of --config that cannot be honoured, for `options_check_known` to report. */
levin_status options_refuse(options *self, const char *setting, levin_error *error);
/* Fails on such settings and on a user's options that nothing has declared, all in one message.
 * `later` is a NULL-ended list of prefixes, such as "store.", that are passed over. */
levin_status options_check_known(const options *self, const char *const *later, levin_error *error);

/* Keeps `*field` equal to `size` bytes at `offset` of a declared option's value, from now on. A
 * copy of the set has no bindings. */
void options_bind(options *self, const char *name, void *field, size_t offset, size_t size);

/* Marks an option as having taken effect, after which a change would be stored but not used. NULL
 * stands for all options. Neither a copy nor `options_set` heeds the mark. */
void options_fix(options *self, const char *name);
int options_is_fixed(const options *self, const char *name);

/* Whether an option is declared as one LEVIN_OPTION_PATH. */
int options_is_path(const options *self, const char *name);
/* Appends a value of the option `name` in the form for a file: paths as `path_to_text` has them. */
levin_status options_encode(const options *self, const char *name, const char *text,
                            buffer *encoded, levin_error *error);

/* Never NULL. The pointer lasts as long as the set; the text, until that option is set again. */
const levin_value *options_get(const options *self, const char *name);
/* The text as it was set, before any path in it was expanded; NULL for a default. */
const char *options_given(const options *self, const char *name);
/* The text to store or to compare with another machine's: a located option's `remote`. */
const char *options_portable(const options *self, const char *name);
/* The names of all options that are set or declared, in a stable order; then NULL. */
const char *options_name(const options *self, size_t index);
/* The first name that starts with `prefix` and has been given a value; or NULL. */
const char *options_first_under(const options *self, const char *prefix);

levin_status options_write_help(const options *self, const levin_sink *sink, levin_error *error);
/* Writes the options that have a value and that `wanted` accepts, for `options_load`. */
levin_status options_write_yaml(const options *self,
                                int (*wanted)(const char *name, const levin_value *value),
                                const levin_sink *sink, levin_error *error);

#endif

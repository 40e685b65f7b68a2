/* Translates a DeepSpeed configuration file into Levin's options. Keys are dotted paths. Each
 * section's reader consumes the keys that it understands, which removes them from the JSON tree.
 * `config_check_unused` then ignores or refuses whatever remains. */
#ifndef LEVIN_STRATEGIES_DEEPSPEED_CONFIG_H
#define LEVIN_STRATEGIES_DEEPSPEED_CONFIG_H

#include <jansson.h>
#include <levin/host.h>

typedef struct config {
    const levin_host *host;
    const char *path;
    json_t *root;
    json_t *consumed; /* Keeps removed values alive. */
} config;

/* A key's value. "auto" leaves the value to the command line. */
typedef struct setting {
    enum { SETTING_ABSENT, SETTING_AUTO, SETTING_GIVEN } state;
    double number; /* Also a boolean, as 0 or 1. */
    const char *text;
    const json_t *value;
} setting;

enum { CONFIG_BOOLEAN, CONFIG_COUNT, CONFIG_NUMBER, CONFIG_TEXT, CONFIG_PAIR };

levin_status config_open(config *self, const levin_host *host, const char *path,
                         levin_error *error);
void config_close(config *self);

/* Returns a key's value without consuming it, or NULL. */
json_t *config_find(const config *self, const char *key);
/* Consumes a key, which must be of a CONFIG_* type. Numbers may not be negative. */
levin_status config_consume(config *self, const char *key, int type, setting *found,
                            levin_error *error);
/* Refuses an unconsumed key if it could change the result, and otherwise warns of it. */
levin_status config_check_unused(const config *self, levin_error *error);

/* Fails with LEVIN_INVALID, and a message that starts with the file's path. */
__attribute__((format(printf, 3, 4))) levin_status
config_fail(const config *self, levin_error *error, const char *format, ...);

/* These set an option on behalf of `key`. */
levin_status config_set_text(const config *self, const char *key, const char *option,
                             const char *text, levin_error *error);
levin_status config_set_numbers(const config *self, const char *key, const char *option,
                                const double *numbers, size_t count, levin_error *error);
levin_status config_set_number(const config *self, const char *key, const char *option,
                               double number, levin_error *error);
/* Returns a numeric option's current value, even if its plugin has not been created. */
double config_option(const config *self, const char *option, double fallback);

/* The readers of the sections. */
levin_status config_apply_batch(config *self, levin_error *error);
levin_status config_apply_optimization(config *self, levin_error *error);

#endif

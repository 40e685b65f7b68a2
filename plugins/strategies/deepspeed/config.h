/* A DeepSpeed configuration on its way into Levin's options. Keys are dotted paths. Reading a key
 * removes it, so that whatever is left in the end is what Levin does not support. */
#ifndef LEVIN_STRATEGIES_DEEPSPEED_CONFIG_H
#define LEVIN_STRATEGIES_DEEPSPEED_CONFIG_H

#include <jansson.h>
#include <levin/host.h>

typedef struct config {
    const levin_host *host;
    const char *path;
    json_t *root;
    json_t *taken; /* Keeps removed values alive. */
} config;

/* What the file says of a key. With "auto" it leaves the value to the command line. */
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

/* Looks at a key without taking it. NULL if it is absent. */
json_t *config_find(const config *self, const char *key);
/* Takes a key, which must be of a CONFIG_* type. Numbers may not be negative. */
levin_status config_take(config *self, const char *key, int type, setting *found,
                         levin_error *error);
/* Refuses what is left if it could change the result, and otherwise warns of it. */
levin_status config_finish(const config *self, levin_error *error);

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
/* A numeric option's present value, even if its plugin has not been created. */
double config_option(const config *self, const char *option, double otherwise);

/* The sections. */
levin_status config_apply_batch(config *self, levin_error *error);
levin_status config_apply_optimization(config *self, levin_error *error);

#endif

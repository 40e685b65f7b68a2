/* How a set of options is stored, for options.c and unknown.c alone. */
#ifndef LEVIN_CORE_OPTION_STORE_H
#define LEVIN_CORE_OPTION_STORE_H

#include "core/config/declared.h"
#include "sdk/support/buffer.h"

#include <pthread.h>

enum { NAME_SIZE = 160 };

typedef struct option {
    struct option *next;
    char *given; /* NULL if the value is the default. */
    /* Plugins of one kind share a prefix, so a name can be declared in several ways. The latest
     * holds, until it is withdrawn. */
    const declaration *declared;
    levin_value value;
    buffer expanded; /* The text of a path option's value. */
    int is_located;  /* See `options_locate`. `expanded` is then the local path. */
    int is_fixed;
    void *field; /* See `options_bind`. */
    size_t field_offset, field_size;
    char name[NAME_SIZE];
} option;

struct options {
    pthread_mutex_t lock;
    option *first;
    declaration *declarations;
    buffer refused; /* See `options_refuse`. Each text ends with a zero byte. */
    int all_fixed;
};

static inline void lock(const options *self)
{
    pthread_mutex_lock((pthread_mutex_t *)&self->lock);
}

static inline void unlock(const options *self)
{
    pthread_mutex_unlock((pthread_mutex_t *)&self->lock);
}

#endif

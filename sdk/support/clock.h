/* Monotonic time, for deadlines and measurements. */
#ifndef LEVIN_SUPPORT_CLOCK_H
#define LEVIN_SUPPORT_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline int64_t clock_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline double clock_seconds(void)
{
    return (double)clock_nanoseconds() * 1e-9;
}

/* Times a wait that polls. It starts zeroed, and runs from its first reading. A gap between two
 * readings counts for half a second at most, so that a job which was suspended, by Ctrl-Z or by a
 * scheduler, does not time out when it continues. */
typedef struct stopwatch {
    double seconds, last_read;
} stopwatch;

static inline double stopwatch_read(stopwatch *self)
{
    const double now = clock_seconds();
    if (self->last_read > 0)
        self->seconds += now - self->last_read < 0.5 ? now - self->last_read : 0.5;
    self->last_read = now;
    return self->seconds;
}

/* A signal may cut the sleep short, which suits a caller that polls. */
static inline void clock_sleep(double seconds)
{
    const time_t whole = (time_t)seconds;
    const struct timespec span = {whole, (long)((seconds - (double)whole) * 1e9)};
    nanosleep(&span, NULL);
}

#endif

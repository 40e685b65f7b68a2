/* The memory and the work of one compilation or rendering. Everything is allocated from the budget
 * and freed with it, so a failure can jump straight back to `budget_try`. */
#ifndef LEVIN_JINJA_BUDGET_H
#define LEVIN_JINJA_BUDGET_H

#include <levin/types.h>
#include <setjmp.h>
#include <stddef.h>

typedef struct budget {
    int64_t bytes, steps; /* What is left. */
    int depth;
    int line; /* Of the template, for messages. */

    struct chunk *chunks;
    size_t free_bytes;
    jmp_buf handler;
    levin_status status;
    levin_error *error;
} budget;

levin_status budget_try(budget *self, void (*work)(void *argument), void *argument,
                        levin_error *error);
__attribute__((noreturn, format(printf, 2, 3))) void refuse(budget *self, const char *format, ...);
void budget_free(budget *self);

/* Zeroed. */
void *allocate(budget *self, size_t size);
/* Returns an array with the same `count` items and room for one more. `items` is NULL, or came from
 * this function. */
void *extend(budget *self, void *items, size_t count, size_t size);
void spend(budget *self, size_t steps);
/* These bracket each call of a recursive function. */
void descend(budget *self);
void ascend(budget *self);

#endif

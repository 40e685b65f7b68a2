/* Collects what is wrong with a program, and leaves the rule that found it. */
#include "plugins/models/pt2/lowering/lowering.h"
#include "sdk/support/buffer.h"

enum { MAX_LISTED = 200 };

typedef struct problem {
    struct problem *next;
    int number; /* From 1. */
    char text[512];
} problem;

void give_up(lowering *self)
{
    longjmp(self->escape, 1);
}

void require_ok(lowering *self, levin_status status)
{
    if (status != LEVIN_OK) {
        self->failure = status;
        give_up(self);
    }
}

void *allocate(lowering *self, size_t count, size_t item_size)
{
    void *memory = pool_array(&self->pool, count, item_size);
    if (!memory) {
        self->failure = out_of_memory(&self->error);
        give_up(self);
    }
    return memory;
}

int attempt(lowering *self, void (*step)(lowering *self, void *context), void *context)
{
    if (self->failure != LEVIN_OK)
        return 0;
    if (setjmp(self->escape))
        return 0;
    step(self, context);
    return 1;
}

void refuse(lowering *self, const char *format, ...)
{
    char reason[320];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);

    problem found = {.number = self->last_problem ? self->last_problem->number + 1 : 1};
    const program_node *node = self->node;
    (void)snprintf(found.text, sizeof found.text, "%s%.60s%s%s%s%.100s",
                   self->is_evaluation ? "in --model.eval, " : "", node ? node->target : "",
                   node ? " " : "", reason, node && node->source[0] ? "\n    " : "",
                   node ? node->source : "");
    /* Each layer of a stack repeats its problems. */
    const levin_bytes key = bytes_of_text(found.text);
    if (found.number <= MAX_LISTED && !table_get(&self->problem_texts, key)) {
        require_ok(self, table_set(&self->problem_texts, key, bytes_of_text(""), &self->error));
        problem *kept = allocate(self, 1, sizeof *kept);
        *kept = found;
        *(self->last_problem ? &self->last_problem->next : &self->problems) = kept;
        self->last_problem = kept;
    }
    give_up(self);
}

levin_status report_problems(const lowering *self, const char *path, levin_error *error)
{
    if (self->failure != LEVIN_OK) {
        *error = self->error;
        return self->failure;
    }
    if (!self->problems)
        return LEVIN_OK;
    const size_t room = sizeof error->message;
    size_t length = (size_t)snprintf(error->message, room, "cannot use %s:", path);
    for (const problem *p = self->problems; p && length < room; p = p->next)
        length += (size_t)snprintf(error->message + length, room - length, "\n  %s", p->text);
    if (length < room)
        return LEVIN_INVALID;

    for (const problem *p = self->problems; p; p = p->next)
        levin_say(self->host, LEVIN_WARNING, "%s", p->text);
    const int count = self->last_problem->number;
    return levin_fail(error, LEVIN_INVALID, "cannot use %s, for the %d reasons above%s.", path,
                      count, count == MAX_LISTED ? " and maybe more" : "");
}

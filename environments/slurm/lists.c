#include "environments/slurm/lists.h"

typedef struct cursor {
    const char *text;
    size_t at, size;
} cursor;

static char peek(const cursor *self)
{
    if (self->at < self->size)
        return self->text[self->at];
    return '\0';
}

static int take(cursor *self, char wanted)
{
    const int found = peek(self) == wanted;
    self->at += (size_t)found;
    return found;
}

static int is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static int is_separator(char c)
{
    return c == ',' || c == ' ' || c == '\t' || c == '\n' || c == '\r';
}

static size_t skip_digits(cursor *self)
{
    const size_t start = self->at;
    while (is_digit(peek(self)))
        self->at++;
    return self->at - start;
}

/* Passes "3-5,9]", and returns the length of its first number; 0 if it is malformed. */
static size_t skip_ranges(cursor *self)
{
    size_t first = 0;
    do {
        const size_t length = skip_digits(self);
        if (length == 0 || (take(self, '-') && skip_digits(self) == 0))
            return 0;
        first = first > 0 ? first : length;
    } while (take(self, ','));
    return take(self, ']') ? first : 0;
}

int list_first_host(const char *list, size_t size, char host[HOST_SIZE])
{
    cursor input = {list, 0, size};
    while (is_separator(peek(&input)))
        input.at++;
    size_t length = 0;
    while (input.at < size && !is_separator(peek(&input))) {
        const int is_range = take(&input, '[');
        const char *piece = list + input.at;
        const size_t count = is_range ? skip_ranges(&input) : 1;
        if (count == 0 || length + count >= HOST_SIZE || *piece == ']' || *piece < '!' ||
            *piece > '~')
            return 0;
        input.at += (size_t)!is_range;
        for (size_t i = 0; i < count; i++)
            host[length++] = piece[i];
    }
    host[length] = '\0';
    return length > 0;
}

/* 0 if there is none, or it is beyond any real job. */
static int32_t read_number(cursor *self)
{
    const size_t start = self->at;
    if (skip_digits(self) > 7)
        return 0;
    int32_t number = 0;
    for (size_t at = start; at < self->at; at++)
        number = 10 * number + (self->text[at] - '0');
    return number;
}

int32_t list_tasks_on_node(const char *list, size_t size, int32_t node)
{
    cursor input = {list, 0, size};
    int64_t passed = 0;
    int32_t found = 0;
    do {
        const int32_t tasks = read_number(&input);
        int32_t repeats = 1;
        if (take(&input, '(')) {
            repeats = take(&input, 'x') ? read_number(&input) : 0;
            if (!take(&input, ')'))
                return 0;
        }
        if (tasks == 0 || repeats == 0)
            return 0;
        if (node >= passed && node < passed + repeats)
            found = tasks;
        passed += repeats;
    } while (take(&input, ','));
    return input.at == size ? found : 0;
}

#include "core/config/names.h"
#include "core/config/defaults.h"
#include "sdk/support/integers.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

enum { COMPARED_LENGTH = 64 };

static int same_letter(char left, char right)
{
    return left == right || (left == '-' && right == '_') || (left == '_' && right == '-');
}

static int same_text(const char *text, size_t length, const char *name)
{
    for (size_t i = 0; i < length; i++)
        if (!same_letter(text[i], name[i]))
            return 0;
    return name[length] == '\0';
}

int names_equal(const char *left, const char *right)
{
    return same_text(left, strlen(left), right);
}

int names_include(const char *list, char separator, const char *name)
{
    while (*list) {
        const char *end = strchrnul(list, separator);
        if (same_text(list, (size_t)(end - list), name))
            return 1;
        list = *end ? end + 1 : end;
    }
    return 0;
}

int name_matches(const char *pattern, const char *name)
{
    char below[1024];
    (void)snprintf(below, sizeof below, "%s.*", pattern);
    return fnmatch(pattern, name, 0) == 0 || fnmatch(below, name, 0) == 0;
}

int name_is_plain(const char *name)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
    return *name && name[strspn(name, letters)] == '\0';
}

static int alike(char left, char right)
{
    return same_letter((char)tolower((unsigned char)left), (char)tolower((unsigned char)right));
}

/* Insertions, deletions, replacements and swaps of neighbours. Letter case is free. */
static int64_t edit_distance(const char *left, const char *right)
{
    const size_t rows = strnlen(left, COMPARED_LENGTH), columns = strnlen(right, COMPARED_LENGTH);
    unsigned char cost[COMPARED_LENGTH + 1][COMPARED_LENGTH + 1] = {{0}};
    for (size_t i = 0; i <= COMPARED_LENGTH; i++)
        cost[i][0] = cost[0][i] = (unsigned char)i;
    for (size_t i = 1; i <= rows; i++)
        for (size_t j = 1; j <= columns; j++) {
            int64_t best = min_i64(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = min_i64(best, cost[i - 1][j - 1] + !alike(left[i - 1], right[j - 1]));
            if (i > 1 && j > 1 && alike(left[i - 1], right[j - 2]) &&
                alike(left[i - 2], right[j - 1]))
                best = min_i64(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (unsigned char)best;
        }
    return cost[rows][columns];
}

void name_guess_offer(name_guess *guess, const char *candidate)
{
    /* Omitting a part of a name counts as one edit: --lr for --optimizer.lr, --epochs for
     * --max-epochs. Distances are tripled so that it ranks between one wrong letter and two, and a
     * plugin's whole option ahead of a piece of a name. */
    int64_t distance = 3 * edit_distance(guess->wanted, candidate);
    for (const char *mark = strpbrk(candidate, ".-_"); mark; mark = strpbrk(mark + 1, ".-_")) {
        distance =
            min_i64(distance, (*mark == '.' ? 4 : 5) + 6 * edit_distance(guess->wanted, mark + 1));
        if (same_text(candidate, (size_t)(mark - candidate), guess->wanted))
            distance = min_i64(distance, 5);
    }
    if (!guess->nearest || distance < guess->distance) {
        guess->nearest = candidate;
        guess->distance = distance;
    }
}

int name_guess_is_close(const name_guess *guess)
{
    /* A prefix such as "model." is shared by many names, so only what follows it counts. */
    const char *dot = strrchr(guess->wanted, '.');
    const int64_t edits = min_i64(3, ((int64_t)strlen(dot ? dot + 1 : guess->wanted) + 2) / 4);
    return guess->nearest && guess->distance <= max_i64(5, 3 * edits + 1);
}

const char *name_usual(const char *name)
{
    static const char *const rows[][2] = {USUAL_NAMES};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (names_include(rows[i][1], '|', name))
            return rows[i][0];
    return NULL;
}

char *name_to_ascii(const char *name)
{
    char *copy = strdup(name);
    for (char *letter = copy; letter && *letter; letter++)
        if ((unsigned char)*letter >= 0x80)
            *letter = '?';
    return copy;
}

#include "core/launch/rendezvous/rank_table.h"

#include "core/launch/signals.h"
#include "sdk/support/clock.h"

#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>

typedef struct phrase {
    char text[256];
} phrase;

/* "rank 3 (node07, pid 4121)" */
static phrase name_of(int32_t rank, const arrival *who)
{
    phrase name;
    if (who->process > 0)
        (void)snprintf(name.text, sizeof name.text, "rank %d (%s, pid %" PRId64 ")", rank,
                       who->host, who->process);
    else
        (void)snprintf(name.text, sizeof name.text, "rank %d", rank);
    return name;
}

/* Steps travel with the signs of life, so a rank may have come a little further. */
static phrase near_step(int64_t step)
{
    phrase when = {""};
    if (step > 0)
        (void)snprintf(when.text, sizeof when.text, " near step %" PRId64, step);
    return when;
}

static const char *advice(int64_t step)
{
    return step > 0 ? " Resume with --ckpt-path=last." : "";
}

/* "ranks 2, 5-7", or one rank's full name. Sets `*first` to the lowest, or to NULL. */
static phrase name_blamed(const roster *self, const seat **first)
{
    phrase list = {"ranks"};
    size_t length = strlen(list.text);
    int32_t count = 0;
    *first = NULL;
    for (int32_t rank = 0; rank < self->size; rank++) {
        if (!self->seats[rank].blamed)
            continue;
        const int32_t start = rank;
        while (rank + 1 < self->size && self->seats[rank + 1].blamed)
            rank++;
        if (length + 32 > sizeof list.text) {
            (void)snprintf(list.text + length, sizeof list.text - length, " and more");
            break;
        }
        const char *comma = count > 0 ? "," : "";
        char *end = list.text + length;
        if (rank == start)
            length += (size_t)sprintf(end, "%s %d", comma, start);
        else
            length += (size_t)sprintf(end, "%s %d%s%d", comma, start,
                                      rank == start + 1 ? ", " : "-", rank);
        if (count == 0)
            *first = &self->seats[start];
        count += rank - start + 1;
    }
    return count == 1 ? name_of((int32_t)(*first - self->seats), &(*first)->arrival) : list;
}

levin_status roster_absence(roster *self, levin_error *verdict)
{
    for (int32_t rank = 0; rank < self->size; rank++)
        self->seats[rank].blamed = self->seats[rank].state < SEAT_ARRIVED;
    const seat *first = NULL;
    return levin_fail(verdict, LEVIN_TIMEOUT,
                      "%s did not arrive within %g s (--timeout); the job has %d ranks. Check that "
                      "every task started and can reach rank 0.",
                      name_blamed(self, &first).text, self->timeout, self->size);
}

int child_fate(pid_t child, char fate[48])
{
    /* Its sockets close a moment before it can be waited for. */
    const double deadline = clock_seconds() + 0.3;
    siginfo_t end = {0};
    while (waitid(P_PID, (id_t)child, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid == 0 &&
           clock_seconds() < deadline)
        clock_sleep(0.001);
    if (end.si_pid == 0)
        return 0;
    char name[16];
    signal_name(end.si_status, name);
    if (end.si_code == CLD_EXITED)
        (void)snprintf(fate, 48, "exited with status %d", end.si_status);
    else
        (void)snprintf(fate, 48, "was killed by %s", name);
    return 1;
}

static levin_status lost(phrase name, int64_t step, levin_error *verdict)
{
    return levin_fail(verdict, LEVIN_ABORTED,
                      "%s was lost%s: its process ended, or its connection broke.%s", name.text,
                      near_step(step).text, advice(step));
}

levin_status roster_loss(const roster *self, int32_t rank, levin_error *verdict)
{
    const seat *gone = &self->seats[rank];
    const phrase name = name_of(rank, &gone->arrival);
    char fate[48];
    if (gone->child <= 0 || !child_fate(gone->child, fate))
        return lost(name, gone->step, verdict);
    return levin_fail(verdict, LEVIN_ABORTED, "%s %s%s.%s", name.text, fate,
                      gone->state < SEAT_ARRIVED ? " before it joined the others"
                                                 : near_step(gone->step).text,
                      advice(gone->step));
}

levin_status rank_zero_loss(const arrival *rank_zero, int64_t step, levin_error *verdict)
{
    return lost(name_of(0, rank_zero), step, verdict);
}

static levin_status silent(phrase name, int64_t step, double timeout, levin_error *verdict)
{
    return levin_fail(verdict, LEVIN_TIMEOUT,
                      "%s stalled or was lost%s: no sign of life within %g s (--timeout). The "
                      "process is stopped, or its machine or network is down.%s",
                      name.text, near_step(step).text, timeout, advice(step));
}

levin_status rank_zero_silence(const arrival *rank_zero, int64_t step, double timeout,
                               levin_error *verdict)
{
    return silent(name_of(0, rank_zero), step, timeout, verdict);
}

levin_status roster_silence(roster *self, double since, levin_error *verdict)
{
    for (int32_t rank = 0; rank < self->size; rank++) {
        seat *each = &self->seats[rank];
        each->blamed = each->state == SEAT_ARRIVED && each->heard < since;
    }
    const seat *first = NULL;
    const phrase name = name_blamed(self, &first);
    return first ? silent(name, first->step, self->timeout, verdict) : LEVIN_OK;
}

/* Whether a rank could be the one that the others are waiting for. */
static int is_busy(const seat *each)
{
    return each->state == SEAT_ARRIVED && !each->awaited && !each->facts;
}

/* Of the ranks that answer and have not given up, those that began the fewest exchanges. */
static levin_status find_laggards(roster *self, levin_error *verdict)
{
    int64_t fewest = INT64_MAX;
    for (int32_t rank = 0; rank < self->size; rank++)
        if (is_busy(&self->seats[rank]) && self->seats[rank].exchanges < fewest)
            fewest = self->seats[rank].exchanges;
    for (int32_t rank = 0; rank < self->size; rank++) {
        seat *each = &self->seats[rank];
        each->blamed = fewest == INT64_MAX ? each->state == SEAT_DONE
                                           : is_busy(each) && each->exchanges == fewest;
    }
    const seat *first = NULL;
    const phrase name = name_blamed(self, &first);
    if (!first)
        return LEVIN_OK;
    if (first->state == SEAT_DONE)
        return levin_fail(verdict, LEVIN_TIMEOUT,
                          "%s finished, and left the others waiting for %g s (--timeout). Every "
                          "rank must make the same calls.",
                          name.text, self->timeout);
    return levin_fail(verdict, LEVIN_TIMEOUT,
                      "%s stalled%s: the others waited for %g s. If its work needs longer, raise "
                      "--timeout.",
                      name.text, near_step(first->step).text, self->timeout);
}

/* A wait that was cut short or ran out is more often an effect than a cause. */
static int weight_of(const seat *each)
{
    if (each->state != SEAT_FAILED)
        return 0;
    return each->status == LEVIN_ABORTED ? 1 : each->status == LEVIN_TIMEOUT ? 2 : 3;
}

static const char *words_of(const seat *each)
{
    return each->last_words ? each->last_words : "out of memory.";
}

levin_status roster_fault(roster *self, double now, levin_error *verdict)
{
    const seat *cause = &self->seats[0];
    for (const seat *each = self->seats; each < self->seats + self->size; each++)
        if (weight_of(each) > weight_of(cause) ||
            (weight_of(each) == weight_of(cause) && each->ended < cause->ended))
            cause = each;
    if (cause->status == LEVIN_TIMEOUT) {
        LEVIN_TRY(roster_silence(self, now - self->timeout / 2, verdict));
        LEVIN_TRY(find_laggards(self, verdict));
    }
    int32_t alike = 0;
    for (const seat *each = self->seats; each < self->seats + self->size; each++)
        alike += each->state == SEAT_FAILED && strcmp(words_of(each), words_of(cause)) == 0;
    if (alike > 1 || self->size == 1)
        return levin_fail(verdict, cause->status, "%s", words_of(cause));
    return levin_fail(verdict, cause->status, "rank %d: %s", (int)(cause - self->seats),
                      words_of(cause));
}

static size_t line_length(const char *line)
{
    return strcspn(line, "\n");
}

static const char *next_line(const char *line)
{
    line += line_length(line);
    return *line ? line + 1 : line;
}

/* The first line of `facts` that starts with those bytes, and ends there if `whole`; or NULL. */
static const char *find_line(const char *facts, const char *start, size_t length, int whole)
{
    for (const char *line = facts; *line; line = next_line(line))
        if (strncmp(line, start, length) == 0 && (!whole || line_length(line) == length))
            return line;
    return NULL;
}

static phrase quote(const char *line, const char *named_like)
{
    phrase quoted;
    if (line)
        (void)snprintf(quoted.text, sizeof quoted.text, "%.*s", (int)line_length(line), line);
    else
        (void)snprintf(quoted.text, sizeof quoted.text, "no %.*s", (int)strcspn(named_like, "=\n"),
                       named_like);
    return quoted;
}

enum { MOST_DIFFERENCES = 4 };

/* Adds what rank `ranks[side]` says and the other does not; from side 1, only new names. */
static void list_differences(const char *const facts[2], int side, int32_t rank, int *count,
                             levin_error *verdict)
{
    for (const char *line = facts[side]; *line; line = next_line(line)) {
        const char *other = find_line(facts[!side], line, strcspn(line, "=\n") + 1, 0);
        if (find_line(facts[!side], line, line_length(line), 1) || (side == 1 && other) ||
            ++*count > MOST_DIFFERENCES)
            continue;
        const levin_error so_far = *verdict;
        levin_error_set(verdict, "%s%s rank %d has %s, but rank 0 has %s", so_far.message,
                        *count > 1 ? ";" : "", rank, quote(side ? line : other, line).text,
                        quote(side ? other : line, line).text);
    }
}

levin_status roster_compare(const roster *self, levin_error *verdict)
{
    for (int32_t rank = 1; rank < self->size; rank++) {
        const char *const facts[2] = {self->seats[0].facts, self->seats[rank].facts};
        if (strcmp(facts[0], facts[1]) == 0)
            continue;
        int count = 0;
        levin_error list = {""};
        list_differences(facts, 0, rank, &count, &list);
        list_differences(facts, 1, rank, &count, &list);
        if (count > 0)
            return levin_fail(verdict, LEVIN_INVALID,
                              "the ranks differ:%s%s. Start every rank with the same Levin, "
                              "options and data.",
                              list.message, count > MOST_DIFFERENCES ? "; and more" : "");
    }
    return LEVIN_OK;
}

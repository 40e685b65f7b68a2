#include "core/launch/rendezvous/rank_table.h"

#include "core/launch/spawn/process.h"

#include <inttypes.h>
#include <string.h>

short_text rank_name(int32_t rank, const rank_info *who)
{
    short_text name;
    if (who->process > 0)
        (void)snprintf(name.text, sizeof name.text, "rank %d (%s, pid %" PRId64 ")", rank,
                       who->host, who->process);
    else
        (void)snprintf(name.text, sizeof name.text, "rank %d", rank);
    return name;
}

/* The step comes from the last heartbeat, so the rank may have been a little further. */
static short_text near_step(int64_t step)
{
    short_text when = {""};
    if (step > 0)
        (void)snprintf(when.text, sizeof when.text, " near step %" PRId64, step);
    return when;
}

static const char *resume_hint(int64_t step)
{
    return step > 0 ? " Resume with --ckpt-path=last." : "";
}

/* "ranks 2, 5-7", or one rank's full name. Sets `*first` to the lowest, or to NULL. */
static short_text name_suspects(const rank_table *self, const rank_state **first)
{
    short_text list = {"ranks"};
    size_t length = strlen(list.text);
    int32_t count = 0;
    *first = NULL;
    for (int32_t rank = 0; rank < self->size; rank++) {
        if (!self->ranks[rank].suspect)
            continue;
        const int32_t start = rank;
        while (rank + 1 < self->size && self->ranks[rank + 1].suspect)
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
            *first = &self->ranks[start];
        count += rank - start + 1;
    }
    return count == 1 ? rank_name((int32_t)(*first - self->ranks), &(*first)->info) : list;
}

levin_status rank_table_report_missing(rank_table *self, levin_error *result)
{
    for (int32_t rank = 0; rank < self->size; rank++)
        self->ranks[rank].suspect = self->ranks[rank].state < RANK_JOINED;
    const rank_state *first = NULL;
    return levin_fail(result, LEVIN_TIMEOUT,
                      "%s did not arrive within %g s (--timeout); the job has %d ranks. Check that "
                      "every task runs this command and can reach rank 0, and look for an error in "
                      "its own output.",
                      name_suspects(self, &first).text, self->timeout, self->size);
}

levin_status report_lost(const char *name, int64_t step, levin_error *result)
{
    return levin_fail(result, LEVIN_ABORTED,
                      "%s was lost%s: its process ended, or its connection broke.%s", name,
                      near_step(step).text, resume_hint(step));
}

levin_status rank_table_report_lost(const rank_table *self, int32_t rank, levin_error *result)
{
    const rank_state *gone = &self->ranks[rank];
    const short_text name = rank_name(rank, &gone->info);
    char exit_text[48];
    if (gone->child <= 0 || !process_describe_exit(gone->child, exit_text))
        return report_lost(name.text, gone->step, result);
    return levin_fail(result, LEVIN_ABORTED, "%s %s%s.%s", name.text, exit_text,
                      gone->state < RANK_JOINED ? " before it joined the others"
                                                : near_step(gone->step).text,
                      resume_hint(gone->step));
}

levin_status report_silent(const char *name, int64_t step, double timeout, levin_error *result)
{
    return levin_fail(result, LEVIN_TIMEOUT,
                      "%s stalled or was lost%s: no sign of life within %g s (--timeout). The "
                      "process is stopped, or its machine or network is down.%s",
                      name, near_step(step).text, timeout, resume_hint(step));
}

levin_status rank_table_find_silent(rank_table *self, double since, levin_error *result)
{
    for (int32_t rank = 0; rank < self->size; rank++) {
        rank_state *each = &self->ranks[rank];
        each->suspect = each->state == RANK_JOINED && each->last_heard < since;
    }
    const rank_state *first = NULL;
    const short_text name = name_suspects(self, &first);
    return first ? report_silent(name.text, first->step, self->timeout, result) : LEVIN_OK;
}

/* Whether a rank could be the one that the others are waiting for. */
static int is_busy(const rank_state *each)
{
    return each->state == RANK_JOINED && !each->awaited_key && !each->fingerprint;
}

/* Stragglers are the live, busy ranks that have started the fewest collective operations. */
static levin_status find_stragglers(rank_table *self, levin_error *result)
{
    int64_t fewest = INT64_MAX;
    for (int32_t rank = 0; rank < self->size; rank++)
        if (is_busy(&self->ranks[rank]) && self->ranks[rank].collectives < fewest)
            fewest = self->ranks[rank].collectives;
    for (int32_t rank = 0; rank < self->size; rank++) {
        rank_state *each = &self->ranks[rank];
        each->suspect = fewest == INT64_MAX ? each->state == RANK_DONE
                                            : is_busy(each) && each->collectives == fewest;
    }
    const rank_state *first = NULL;
    const short_text name = name_suspects(self, &first);
    if (!first)
        return LEVIN_OK;
    if (first->state == RANK_DONE)
        return levin_fail(result, LEVIN_TIMEOUT,
                          "%s finished, and left the others waiting for %g s (--timeout). Every "
                          "rank must make the same calls.",
                          name.text, self->timeout);
    return levin_fail(result, LEVIN_TIMEOUT,
                      "%s stalled%s: the others waited for %g s. If its work needs longer, raise "
                      "--timeout.",
                      name.text, near_step(first->step).text, self->timeout);
}

/* Aborts and timeouts are usually effects of another failure, so they rank lowest. */
static int cause_priority(const rank_state *each)
{
    if (each->state != RANK_FAILED)
        return 0;
    return each->status == LEVIN_ABORTED ? 1 : each->status == LEVIN_TIMEOUT ? 2 : 3;
}

static const char *message_of(const rank_state *each)
{
    return each->message ? each->message : "out of memory.";
}

levin_status rank_table_find_root_cause(rank_table *self, double now, levin_error *result)
{
    const rank_state *cause = &self->ranks[0];
    for (const rank_state *each = self->ranks; each < self->ranks + self->size; each++)
        if (cause_priority(each) > cause_priority(cause) ||
            (cause_priority(each) == cause_priority(cause) && each->ended_at < cause->ended_at))
            cause = each;
    if (cause->status == LEVIN_TIMEOUT) {
        LEVIN_TRY(rank_table_find_silent(self, now - self->timeout / 2, result));
        LEVIN_TRY(find_stragglers(self, result));
    }
    int32_t alike = 0;
    for (const rank_state *each = self->ranks; each < self->ranks + self->size; each++)
        alike += each->state == RANK_FAILED && strcmp(message_of(each), message_of(cause)) == 0;
    if (alike > 1 || self->size == 1)
        return levin_fail(result, cause->status, "%s", message_of(cause));
    return levin_fail(result, cause->status, "rank %d: %s", (int)(cause - self->ranks),
                      message_of(cause));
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

/* The first line of `fingerprint` that starts with those bytes, and ends there if `whole`; or NULL.
 */
static const char *find_line(const char *fingerprint, const char *start, size_t length, int whole)
{
    for (const char *line = fingerprint; *line; line = next_line(line))
        if (strncmp(line, start, length) == 0 && (!whole || line_length(line) == length))
            return line;
    return NULL;
}

static short_text quote(const char *line, const char *named_like)
{
    short_text quoted;
    if (line)
        (void)snprintf(quoted.text, sizeof quoted.text, "%.*s", (int)line_length(line), line);
    else
        (void)snprintf(quoted.text, sizeof quoted.text, "no %.*s", (int)strcspn(named_like, "=\n"),
                       named_like);
    return quoted;
}

enum { MAX_DIFFERENCES = 4 };

/* Appends the lines of `fingerprint[side]` that the other side lacks. Side 1 adds only the names
 * that side 0 does not have, since changed values are listed already. */
static void list_differences(const char *const fingerprint[2], int side, int32_t rank, int *count,
                             levin_error *result)
{
    for (const char *line = fingerprint[side]; *line; line = next_line(line)) {
        const char *other = find_line(fingerprint[!side], line, strcspn(line, "=\n") + 1, 0);
        if (find_line(fingerprint[!side], line, line_length(line), 1) || (side == 1 && other) ||
            ++*count > MAX_DIFFERENCES)
            continue;
        const levin_error so_far = *result;
        levin_error_set(result, "%s%s rank %d has %s, but rank 0 has %s", so_far.message,
                        *count > 1 ? ";" : "", rank, quote(side ? line : other, line).text,
                        quote(side ? other : line, line).text);
    }
}

levin_status rank_table_compare(const rank_table *self, levin_error *result)
{
    for (int32_t rank = 1; rank < self->size; rank++) {
        const char *const fingerprint[2] = {self->ranks[0].fingerprint,
                                            self->ranks[rank].fingerprint};
        if (strcmp(fingerprint[0], fingerprint[1]) == 0)
            continue;
        int count = 0;
        levin_error list = {""};
        list_differences(fingerprint, 0, rank, &count, &list);
        list_differences(fingerprint, 1, rank, &count, &list);
        if (count > 0)
            return levin_fail(result, LEVIN_INVALID,
                              "the ranks differ:%s%s. Start every rank with the same Levin, "
                              "options and data.",
                              list.message, count > MAX_DIFFERENCES ? "; and more" : "");
    }
    return LEVIN_OK;
}

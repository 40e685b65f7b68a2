/* The coordinator's record of each rank, and the diagnosis of failures from it. Each function
 * returns the job's status and writes the message for the user to `result`. */
#ifndef LEVIN_CORE_RANK_TABLE_H
#define LEVIN_CORE_RANK_TABLE_H

#include "core/launch/rendezvous/protocol.h"

#include <sys/types.h>

enum { RANK_ABSENT, RANK_CONNECTED, RANK_JOINED, RANK_DONE, RANK_FAILED };

typedef struct rank_state {
    stream connection;
    int state;
    pid_t child; /* The rank's process, if the coordinator's process started it. */
    rank_info info;
    int32_t index_on_cpuset;
    double last_heard;
    int64_t step, collectives;
    char *awaited_key; /* The key of its pending GET. */
    char *fingerprint; /* The lines of its pending COMPARE. */
    char *message;     /* With the next two, from its DONE or FAILED. */
    double ended_at;
    levin_status status;
    int suspect; /* The result names this rank as missing or stalled. */
} rank_state;

typedef struct rank_table {
    rank_state *ranks;
    int32_t size;
    double timeout;
} rank_table;

/* Names the ranks that have not joined. */
levin_status rank_table_report_missing(rank_table *self, levin_error *result);
/* Describes a rank whose connection closed before it was done. */
levin_status rank_table_report_lost(const rank_table *self, int32_t rank, levin_error *result);
/* Names the ranks that have sent nothing since `since`. LEVIN_OK if there are none. */
levin_status rank_table_find_silent(rank_table *self, double since, levin_error *result);
/* Picks the root cause among the failures that ranks have reported. */
levin_status rank_table_find_root_cause(rank_table *self, double now, levin_error *result);
/* Names the differences between the ranks' fingerprints. LEVIN_OK if there are none. */
levin_status rank_table_compare(const rank_table *self, levin_error *result);

typedef struct short_text {
    char text[256];
} short_text;

/* "rank 3 (node07, pid 4121)" */
short_text rank_name(int32_t rank, const rank_info *who);
/* The messages for a silent or disconnected rank. Ranks use them too, to report on rank 0. */
levin_status report_silent(const char *name, int64_t step, double timeout, levin_error *result);
levin_status report_lost(const char *name, int64_t step, levin_error *result);

#endif

/* One rank of a group, with the real registry and plugins but a stand-in for the job: ranks meet
 * through files, and the test says which of them share a machine. */
#ifndef LEVIN_TESTS_RANK_H
#define LEVIN_TESTS_RANK_H

#include "core/distributed/process_group.h"

#include <stdatomic.h>

/* What all ranks have in common. */
typedef struct test_job {
    const char *machines; /* A letter for each rank; the same letter is the same machine. */
    const char *collective;
    const char *folder; /* Empty at first. */
    double timeout;
    int has_mpi, crowded, on_device;
    atomic_int lost; /* Makes the host's `check` fail. */
} test_job;

struct rank_client {
    test_job *test_job;
    levin_run run;
    plugin_context context;
    levin_accelerator accelerator;
    levin_device device;
    atomic_int exchanges, background_spans;
    char keys[128]; /* The first keys that it has set or read, each after a space. */
    process_group *group;
    const levin_group *table;
};

/* `client` starts zeroed. Call `rank_close` even after a failure. */
levin_status rank_open(rank_client *client, test_job *where, int32_t rank, levin_error *error);
void rank_close(rank_client *client, int failed);

/* Every kind of exchange, on many sizes and in both kinds of memory, against sums worked out
 * locally. `longest` bounds the count of a rank's part. */
levin_status rank_check_exchanges(rank_client *client, int64_t longest, levin_error *error);

#endif

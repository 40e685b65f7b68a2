/* What the hub knows of each rank, and the verdicts that it draws from that. */
#ifndef LEVIN_CORE_RANK_TABLE_H
#define LEVIN_CORE_RANK_TABLE_H

#include "core/launch/rendezvous/protocol.h"

#include <sys/types.h>

enum { SEAT_EMPTY, SEAT_TAKEN, SEAT_ARRIVED, SEAT_DONE, SEAT_FAILED };

typedef struct seat {
    stream channel;
    int state;
    pid_t child; /* If the hub's process started it. */
    arrival arrival;
    double heard; /* When it last said anything. */
    int64_t step, exchanges;
    char *awaited; /* The key that it waits for. */
    char *facts;   /* That it waits for the others to agree with. */
    char *last_words;
    double ended;
    levin_status status;
    int blamed; /* The verdict says that it does not answer. */
} seat;

typedef struct roster {
    seat *seats;
    int32_t size;
    double timeout;
} roster;

/* Each returns the job's status, and puts its message in `verdict`. */

/* Some ranks have not arrived in time. */
levin_status roster_absence(roster *self, levin_error *verdict);
/* A rank's connection has closed before its work was done. */
levin_status roster_loss(const roster *self, int32_t rank, levin_error *verdict);
/* LEVIN_OK unless some ranks have not been heard since `since`. */
levin_status roster_silence(roster *self, double since, levin_error *verdict);
/* Some ranks have failed: finds the cause among their complaints. */
levin_status roster_fault(roster *self, double now, levin_error *verdict);
/* LEVIN_OK if all ranks gave the same facts. */
levin_status roster_compare(const roster *self, levin_error *verdict);

/* The verdict of a rank that no longer hears the hub, or whose connection to it has closed. */
levin_status rank_zero_silence(const arrival *rank_zero, int64_t step, double timeout,
                               levin_error *verdict);
levin_status rank_zero_loss(const arrival *rank_zero, int64_t step, levin_error *verdict);

/* "was killed by SIGKILL" or "exited with status 3". Waits a moment for the child to end, and does
 * not reap it. Returns 0 if it has not ended. */
int child_fate(pid_t child, char fate[48]);

#endif

/* Serves the protocol on a thread of its own. It drops a connection that breaks the protocol or a
 * limit, and never waits for one. */
#ifndef LEVIN_TCP_SERVER_H
#define LEVIN_TCP_SERVER_H

#include <levin/types.h>

typedef struct server server;

/* Listens at a numeric address, or at all of them if it is NULL, with room for `clients`. */
levin_status server_start(const char *address, int32_t port, int32_t clients, server **started,
                          levin_error *error);
/* Also frees one that failed to start. Ignores NULL. */
void server_stop(server *self);

#endif

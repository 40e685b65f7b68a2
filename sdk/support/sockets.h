/* TCP over IPv4 and IPv6. An address that starts with "@" is instead an abstract Unix socket, and
 * has no port. Sockets do not block, are closed on exec, and never raise SIGPIPE. */
#ifndef LEVIN_SUPPORT_SOCKETS_H
#define LEVIN_SUPPORT_SOCKETS_H

#include <levin/host.h>

/* Room for a numeric address as text. */
enum { ADDRESS_SIZE = 64 };

/* How long to wait: until `deadline` on `clock_seconds`, or until the host's `check` fails. */
typedef struct socket_deadline {
    const levin_host *host;
    double deadline;
} socket_deadline;

/* Listens at a numeric address, or at all of them if it is NULL. `*port` may be 0, for any. */
levin_status socket_listen(const char *address, int32_t *port, int *listener, levin_error *error);
/* A waiting connection, or -1 with errno set. */
int socket_accept(int listener);

/* The next three fail with LEVIN_TIMEOUT at the deadline, and with LEVIN_FAILED if the other end is
 * missing or has gone. The message is the bare cause, for the caller to put in context. */

/* Looks up the name and tries each of its addresses once. */
levin_status socket_connect(const char *name, int32_t port, socket_deadline wait, int *connection,
                            levin_error *error);
levin_status socket_write(int connection, const void *data, size_t size, socket_deadline wait,
                          levin_error *error);
levin_status socket_read(int connection, void *data, size_t size, socket_deadline wait,
                         levin_error *error);

/* The numeric address of this end; empty if it has none. */
void socket_address(int connection, char address[ADDRESS_SIZE]);
/* Whether the text is a numeric or Unix address that only this machine can reach. */
int address_is_loopback(const char *address);

/* Closes a descriptor unless it is -1, and leaves it so. */
void descriptor_close(int *descriptor);
/* Raises the soft limit on open files, as far as it may, to leave room for `count` more. */
void descriptors_reserve(int64_t count);

#endif

#include "sdk/support/sockets.h"

#include "sdk/support/clock.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* An address that swallows packets must leave time for the name's other addresses. */
static const double seconds_per_address = 3;

static void set_flag(int descriptor, int level, int name, int value)
{
    (void)setsockopt(descriptor, level, name, &value, sizeof value);
}

/* What a name stands for. */
typedef struct address_list {
    struct addrinfo *first;
    struct addrinfo local; /* The only entry for a Unix socket. */
    struct sockaddr_un path;
} address_list;

/* Returns 0 or an error of getaddrinfo. */
static int look_up(const char *name, int32_t port, int flags, address_list *found)
{
    *found = (address_list){.path.sun_family = AF_UNIX};
    if (name[0] == '@') {
        const size_t length = strnlen(name, sizeof found->path.sun_path);
        memcpy(found->path.sun_path + 1, name + 1, length - 1);
        found->local = (struct addrinfo){
            .ai_family = AF_UNIX,
            .ai_addr = (struct sockaddr *)&found->path,
            .ai_addrlen = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)};
        found->first = &found->local;
        return 0;
    }
    const struct addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    char service[16];
    (void)snprintf(service, sizeof service, "%d", port);
    return getaddrinfo(name, service, &hints, &found->first);
}

static void address_list_free(address_list *self)
{
    if (self->first != &self->local)
        freeaddrinfo(self->first);
}

/* Returns the listener, or -1 with errno set. */
static int listen_at(const char *address, int32_t port)
{
    address_list list;
    if (look_up(address, port, AI_NUMERICHOST, &list) != 0) {
        errno = EADDRNOTAVAIL;
        return -1;
    }
    const struct addrinfo *found = list.first;
    int listener = socket(found->ai_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    int cause = errno;
    if (listener >= 0) {
        set_flag(listener, SOL_SOCKET, SO_REUSEADDR, 1);
        if (found->ai_family == AF_INET6)
            set_flag(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        if (bind(listener, found->ai_addr, found->ai_addrlen) || listen(listener, SOMAXCONN)) {
            cause = errno;
            close(listener);
            listener = -1;
        }
    }
    address_list_free(&list);
    errno = cause;
    return listener;
}

typedef union endpoint {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
    struct sockaddr_storage room;
} endpoint;

static endpoint own_end(int descriptor)
{
    endpoint end = {.room = {0}};
    socklen_t size = sizeof end;
    (void)getsockname(descriptor, &end.any, &size);
    return end;
}

levin_status socket_listen(const char *address, int32_t *port, int *listener, levin_error *error)
{
    *listener = listen_at(address ? address : "::", *port);
    if (*listener < 0 && !address && errno != EADDRINUSE)
        *listener = listen_at("0.0.0.0", *port);
    if (address && address[0] == '@')
        return *listener >= 0 ? LEVIN_OK
                              : levin_fail(error, LEVIN_FAILED, "cannot listen at %s: %s.", address,
                                           strerror(errno));
    if (*listener < 0)
        return levin_fail(error, LEVIN_FAILED, "cannot listen on port %d: %s.", *port,
                          strerror(errno));
    const endpoint end = own_end(*listener);
    *port = ntohs(end.any.sa_family == AF_INET6 ? end.six.sin6_port : end.four.sin_port);
    return LEVIN_OK;
}

int socket_accept(int listener)
{
    const int connection = accept4(listener, NULL, NULL, SOCKET_FLAGS);
    if (connection >= 0)
        set_flag(connection, IPPROTO_TCP, TCP_NODELAY, 1);
    return connection;
}

static levin_status await(int descriptor, short events, socket_deadline wait, levin_error *error)
{
    for (;;) {
        struct pollfd watched = {descriptor, events, 0};
        if (poll(&watched, 1, 50) > 0)
            return LEVIN_OK;
        LEVIN_TRY(wait.host->check(wait.host, error));
        if (clock_seconds() >= wait.deadline)
            return levin_fail(error, LEVIN_TIMEOUT, "no answer");
    }
}

/* A connection to a closed port of this machine can be given that very port as its own. */
static int talks_to_itself(int connection)
{
    const endpoint own = own_end(connection);
    endpoint other = {.room = {0}};
    socklen_t size = sizeof other;
    return getpeername(connection, &other.any, &size) == 0 &&
           memcmp((const char *)&own, (const char *)&other, size) == 0;
}

static levin_status connect_to(int connection, const struct addrinfo *target, socket_deadline wait,
                               levin_error *error)
{
    /* So that the port which this end is given does not bar a server from it later. */
    set_flag(connection, SOL_SOCKET, SO_REUSEADDR, 1);
    set_flag(connection, IPPROTO_TCP, TCP_NODELAY, 1);
    int cause = connect(connection, target->ai_addr, target->ai_addrlen) == 0 ? 0 : errno;
    if (cause == EINPROGRESS) {
        LEVIN_TRY(await(connection, POLLOUT, wait, error));
        socklen_t size = sizeof cause;
        (void)getsockopt(connection, SOL_SOCKET, SO_ERROR, &cause, &size);
    }
    if (cause == 0 && talks_to_itself(connection))
        cause = ECONNREFUSED;
    return cause == 0 ? LEVIN_OK : levin_fail(error, LEVIN_FAILED, "%s", strerror(cause));
}

levin_status socket_connect(const char *name, int32_t port, socket_deadline wait, int *connection,
                            levin_error *error)
{
    *connection = -1;
    address_list found;
    const int problem = look_up(name, port, 0, &found);
    if (problem != 0)
        return levin_fail(error, LEVIN_FAILED, "%s", gai_strerror(problem));

    levin_status status = LEVIN_FAILED;
    for (const struct addrinfo *target = found.first; target; target = target->ai_next) {
        socket_deadline brief = {wait.host, clock_seconds() + seconds_per_address};
        if (brief.deadline > wait.deadline)
            brief.deadline = wait.deadline;
        const int attempt = socket(target->ai_family, SOCK_STREAM | SOCKET_FLAGS, 0);
        if (attempt < 0) {
            status = levin_fail(error, LEVIN_FAILED, "%s", strerror(errno));
            continue;
        }
        status = connect_to(attempt, target, brief, error);
        if (status == LEVIN_OK)
            *connection = attempt;
        else
            close(attempt);
        if (status != LEVIN_FAILED && status != LEVIN_TIMEOUT)
            break;
    }
    address_list_free(&found);
    return status;
}

levin_status socket_write(int connection, const void *data, size_t size, socket_deadline wait,
                          levin_error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t count =
            send(connection, (const char *)data + done, size - done, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (count >= 0)
            done += (size_t)count;
        else if (errno == EAGAIN || errno == EINTR)
            LEVIN_TRY(await(connection, POLLOUT, wait, error));
        else
            return levin_fail(error, LEVIN_FAILED, "%s", strerror(errno));
    }
    return LEVIN_OK;
}

levin_status socket_read(int connection, void *data, size_t size, socket_deadline wait,
                         levin_error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t count = recv(connection, (char *)data + done, size - done, MSG_DONTWAIT);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            return levin_fail(error, LEVIN_FAILED, "the connection was closed");
        else if (errno == EAGAIN || errno == EINTR)
            LEVIN_TRY(await(connection, POLLIN, wait, error));
        else
            return levin_fail(error, LEVIN_FAILED, "%s", strerror(errno));
    }
    return LEVIN_OK;
}

void socket_address(int connection, char address[ADDRESS_SIZE])
{
    const endpoint end = own_end(connection);
    address[0] = '\0';
    if (end.any.sa_family == AF_INET)
        inet_ntop(AF_INET, &end.four.sin_addr, address, ADDRESS_SIZE);
    else if (end.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&end.six.sin6_addr))
        inet_ntop(AF_INET, &end.six.sin6_addr.s6_addr[12], address, ADDRESS_SIZE);
    else if (end.any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, &end.six.sin6_addr, address, ADDRESS_SIZE);
}

int address_is_loopback(const char *address)
{
    struct in_addr four;
    struct in6_addr six;
    if (address[0] == '@')
        return 1;
    if (inet_pton(AF_INET, address, &four) == 1)
        return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
    return inet_pton(AF_INET6, address, &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
}

void descriptor_close(int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

void descriptors_reserve(int64_t count)
{
    const rlim_t wanted = (rlim_t)count + 768;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
        return;
    limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &limit);
}

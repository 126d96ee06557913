#include "connection.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("load_client: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(1);
}

static struct address parse_path(const char *path) {
    struct address address = {.length = sizeof(struct sockaddr_un)};
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof local.sun_path)
        fail("the path %s is too long for a socket", path);
    strcpy(local.sun_path, path);
    if (path[0] == '@') {
        /* An abstract name begins with a zero, and has no padding. */
        local.sun_path[0] = '\0';
        address.length = offsetof(struct sockaddr_un, sun_path) + strlen(path);
    }
    memcpy(&address.storage, &local, sizeof local);
    return address;
}

struct address parse_address(const char *text) {
    if (strchr(text, '/') || text[0] == '@')
        return parse_path(text);
    char host[64], port[8];
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV}, *found;
    const char *format = text[0] == '[' ? "[%63[^]]]:%7s" : "%63[^:]:%7s";
    if (sscanf(text, format, host, port) != 2 || getaddrinfo(host, port, &hints, &found) != 0)
        fail("%s is not an address", text);
    struct address address = {.length = found->ai_addrlen};
    memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return address;
}

void open_connection(struct connection *connection, const struct address *address, int receive_buffer_bytes) {
    int family = address->storage.ss_family, on = 1;
    int fd = socket(family, SOCK_STREAM, 0);
    if (fd < 0)
        fail("socket: %s", strerror(errno));
    if (family != AF_UNIX)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (receive_buffer_bytes > 0)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &receive_buffer_bytes, sizeof receive_buffer_bytes);
    if (connect(fd, (const struct sockaddr *)&address->storage, address->length) != 0)
        fail("connect: %s", strerror(errno));
    connection->fd = fd;
    connection->next = 0;
    connection->end = 0;
}

void close_connection(struct connection *connection) {
    close(connection->fd);
    connection->fd = -1;
}

static void send_all(int fd, const char *bytes, size_t length) {
    while (length > 0) {
        ssize_t sent = send(fd, bytes, length, MSG_NOSIGNAL);
        if (sent < 0)
            fail("send: %s", strerror(errno));
        bytes += sent;
        length -= sent;
    }
}

void send_bytes(struct connection *connection, const void *bytes, size_t length) {
    size_t sent = 0;
    if (connection->send_pause_us > 0) {
        sent = length / 2;
        send_all(connection->fd, bytes, sent);
        usleep(connection->send_pause_us);
    }
    send_all(connection->fd, (const char *)bytes + sent, length - sent);
}

/* Replaces what is in the buffer. Returns false if the server has closed the connection. */
static bool receive(struct connection *connection) {
    if (connection->read_pause_us > 0)
        usleep(connection->read_pause_us);
    ssize_t received = recv(connection->fd, connection->buffer, sizeof connection->buffer, 0);
    if (received < 0)
        fail("recv: %s", strerror(errno));
    connection->next = 0;
    connection->end = received;
    return received > 0;
}

static void await_bytes(struct connection *connection) {
    if (connection->next == connection->end && !receive(connection))
        fail("the server closed the connection before the end of its reply");
}

unsigned char read_byte(struct connection *connection) {
    await_bytes(connection);
    return connection->buffer[connection->next++];
}

void read_line(struct connection *connection, char *line, size_t size) {
    size_t length = 0;
    for (char byte = read_byte(connection); byte != '\n'; byte = read_byte(connection))
        if (byte != '\r' && length + 1 < size)
            line[length++] = byte;
    line[length] = '\0';
}

void skip_bytes(struct connection *connection, size_t count) {
    while (count > 0) {
        await_bytes(connection);
        size_t available = connection->end - connection->next;
        size_t taken = count < available ? count : available;
        connection->next += taken;
        count -= taken;
    }
}

void skip_until_closed(struct connection *connection) {
    while (receive(connection)) {
    }
}

/* A blocking connection to a server, with buffered reads. Any error ends the program. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

struct address {
    struct sockaddr_storage storage;
    socklen_t length;
};

struct connection {
    /* -1 while it is closed. */
    int fd;
    /* A slow client waits this long in the middle of what it sends. */
    long send_pause_us;
    /* A slow client waits this long before each read. */
    long read_pause_us;
    /* The bytes from `next` up to `end` have been received, but not yet taken. */
    size_t next, end;
    char buffer[64 << 10];
};

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Takes `127.0.0.1:80`, `[::1]:80`, `@abstract-name`, or the path of a Unix socket, which must have a slash. */
struct address parse_address(const char *text);

/* A `receive_buffer_bytes` of 0 leaves the size to the kernel. */
void open_connection(struct connection *connection, const struct address *address, int receive_buffer_bytes);
void close_connection(struct connection *connection);

void send_bytes(struct connection *connection, const void *bytes, size_t length);

unsigned char read_byte(struct connection *connection);
/* Leaves out the line's end, and whatever does not fit. */
void read_line(struct connection *connection, char *line, size_t size);
void skip_bytes(struct connection *connection, size_t count);
void skip_until_closed(struct connection *connection);

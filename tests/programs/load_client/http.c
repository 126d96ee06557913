/* HTTP/1.1. A request is the path to get. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

struct head {
    /* -1 if the server gave none. */
    long content_length;
    bool is_chunked;
    bool stays_open;
};

/* Returns the header's value, or NULL if the line is another header. */
static const char *value_of(const char *line, const char *name) {
    size_t length = strlen(name);
    return strncasecmp(line, name, length) == 0 && line[length] == ':' ? line + length + 1 : NULL;
}

static struct head read_head(struct connection *connection) {
    char line[256];
    int minor_version, status;
    read_line(connection, line, sizeof line);
    if (sscanf(line, "HTTP/1.%d %d", &minor_version, &status) != 2 || status != 200)
        fail("the server answered: %s", line);
    struct head head = {.content_length = -1, .stays_open = minor_version > 0};
    do {
        read_line(connection, line, sizeof line);
        const char *value;
        if ((value = value_of(line, "Content-Length")))
            head.content_length = atol(value);
        else if ((value = value_of(line, "Transfer-Encoding")))
            head.is_chunked = strcasestr(value, "chunked") != NULL;
        else if ((value = value_of(line, "Connection")))
            head.stays_open = strcasestr(value, "close") == NULL;
    } while (line[0] != '\0');
    return head;
}

static void skip_chunks(struct connection *connection) {
    char line[256];
    for (;;) {
        read_line(connection, line, sizeof line);
        size_t length = strtoul(line, NULL, 16);
        if (length == 0)
            break;
        skip_bytes(connection, length + strlen("\r\n"));
    }
    /* Trailers may follow, and then an empty line. */
    do {
        read_line(connection, line, sizeof line);
    } while (line[0] != '\0');
}

static void ask(struct connection *connection, const char *path, bool is_last) {
    char message[MAX_MESSAGE_BYTES];
    int length = sprintf(message, "GET %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n", path,
                         is_last ? "Connection: close\r\n" : "");
    send_bytes(connection, message, length);
}

static bool read_reply(struct connection *connection) {
    struct head head = read_head(connection);
    if (head.is_chunked) {
        skip_chunks(connection);
    } else if (head.content_length >= 0) {
        skip_bytes(connection, head.content_length);
    } else {
        skip_until_closed(connection);
        return false;
    }
    return head.stays_open;
}

const struct protocol HTTP = {.name = "http", .ask = ask, .read_reply = read_reply};

/* The text protocol of memcached. A request is a command, without its last line's end. */
#include <stdio.h>
#include <string.h>

#include "protocol.h"

static void ask(struct connection *connection, const char *command, bool is_last) {
    (void)is_last;
    char message[MAX_MESSAGE_BYTES];
    send_bytes(connection, message, sprintf(message, "%s\r\n", command));
}

static bool read_reply(struct connection *connection) {
    char line[512];
    /* Any values come first, and then one line such as END or STORED. */
    for (;;) {
        size_t length;
        read_line(connection, line, sizeof line);
        if (sscanf(line, "VALUE %*s %*u %zu", &length) != 1)
            break;
        skip_bytes(connection, length + strlen("\r\n"));
    }
    if (strstr(line, "ERROR"))
        fail("the server answered: %s", line);
    return true;
}

const struct protocol MEMCACHED = {.name = "memcached", .ask = ask, .read_reply = read_reply};

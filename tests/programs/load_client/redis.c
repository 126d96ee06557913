/* Redis's protocol, RESP 2. A request is a command, with spaces between its words. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

static void ask(struct connection *connection, const char *command, bool is_last) {
    (void)is_last;
    int words = 1;
    for (const char *letter = command; *letter; letter++)
        words += *letter == ' ';
    char message[MAX_MESSAGE_BYTES];
    int length = sprintf(message, "*%d\r\n", words);
    for (int index = 0; index < words; index++) {
        int letters = strcspn(command, " ");
        length += sprintf(message + length, "$%d\r\n%.*s\r\n", letters, letters, command);
        command += letters + 1;
    }
    send_bytes(connection, message, length);
}

static void skip_value(struct connection *connection) {
    char line[256];
    read_line(connection, line, sizeof line);
    if (line[0] == '-' || line[0] == '\0')
        fail("the server answered: %s", line);
    /* The length of a string or an array. It is -1 for a missing one. */
    long length = atol(line + 1);
    if (line[0] == '$' && length >= 0)
        skip_bytes(connection, length + strlen("\r\n"));
    if (line[0] == '*')
        for (long index = 0; index < length; index++)
            skip_value(connection);
}

static bool read_reply(struct connection *connection) {
    skip_value(connection);
    return true;
}

const struct protocol REDIS = {.name = "redis", .ask = ask, .read_reply = read_reply};

/* PostgreSQL's simple queries. A request is SQL. The server must trust the user `nobody`. */
#include <arpa/inet.h>
#include <stdint.h>
#include <string.h>

#include "protocol.h"

#define VERSION_3 (3 << 16)

enum message_type { AUTHENTICATION = 'R', ERROR_RESPONSE = 'E', QUERY = 'Q', READY_FOR_QUERY = 'Z' };

static void put_number(char *place, uint32_t number) {
    uint32_t big_endian = htonl(number);
    memcpy(place, &big_endian, sizeof big_endian);
}

static uint32_t read_number(struct connection *connection) {
    uint32_t number = 0;
    for (int index = 0; index < 4; index++)
        number = number << 8 | read_byte(connection);
    return number;
}

/* An error is a list of fields, each of which ends with a zero. */
static _Noreturn void fail_with_error(struct connection *connection, size_t length) {
    char text[256] = "";
    for (size_t index = 0; index < length && index + 1 < sizeof text; index++) {
        char byte = read_byte(connection);
        text[index] = byte ? byte : ' ';
    }
    fail("the server answered: %s", text);
}

static void skip_until_ready(struct connection *connection) {
    unsigned char type;
    do {
        type = read_byte(connection);
        /* A message's length counts its own four bytes. */
        size_t length = read_number(connection) - 4;
        if (type == ERROR_RESPONSE)
            fail_with_error(connection, length);
        if (type != AUTHENTICATION)
            skip_bytes(connection, length);
        else if (read_number(connection) != 0)
            fail("the server wants a password");
    } while (type != READY_FOR_QUERY);
}

static void log_in(struct connection *connection) {
    static const char settings[] = "user\0nobody\0database\0postgres\0";
    char message[8 + sizeof settings];
    put_number(message, sizeof message);
    put_number(message + 4, VERSION_3);
    memcpy(message + 8, settings, sizeof settings);
    send_bytes(connection, message, sizeof message);
    skip_until_ready(connection);
}

static void ask(struct connection *connection, const char *sql, bool is_last) {
    (void)is_last;
    char message[MAX_MESSAGE_BYTES];
    size_t length = 4 + strlen(sql) + 1;
    message[0] = QUERY;
    put_number(message + 1, length);
    strcpy(message + 5, sql);
    send_bytes(connection, message, 1 + length);
}

static bool read_reply(struct connection *connection) {
    skip_until_ready(connection);
    return true;
}

const struct protocol POSTGRESQL = {.name = "postgresql", .log_in = log_in, .ask = ask, .read_reply = read_reply};

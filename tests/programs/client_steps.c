/* A client of `known_server` that takes the steps on its command line. Each step is two words.
 *
 *   open ADDRESS  connects, and makes that the current connection
 *   use ADDRESS   goes back to the connection to that address
 *   get PATH      sends a request and reads its reply
 *   send PATH     only sends a request
 *   read reply    reads a reply
 *   read end      reads until the server closes the connection
 *   shut down     tells the server that nothing more will be sent
 *   reset now     aborts the connection
 *   sleep MS, create FILE, await FILE */
#include "common.h"
#include "load_client/protocol.h"

#define MAX_CONNECTIONS 16

static struct connection connections[MAX_CONNECTIONS];
static const char *addresses[MAX_CONNECTIONS];
static int opened;

static struct connection *open_new(const char *text) {
    if (opened == MAX_CONNECTIONS)
        fail("too many connections");
    struct address address = parse_address(text);
    open_connection(&connections[opened], &address, 0);
    addresses[opened] = text;
    return &connections[opened++];
}

static struct connection *find(const char *address) {
    for (int index = 0; index < opened; index++)
        if (strcmp(addresses[index], address) == 0)
            return &connections[index];
    fail("no connection to %s is open", address);
}

static void send_request(struct connection *connection, const char *path) {
    char message[MAX_MESSAGE_BYTES];
    send_bytes(connection, message, snprintf(message, sizeof message, "GET %s HTTP/1.1\r\n\r\n", path));
}

static void read_reply(struct connection *connection) {
    char line[256];
    do {
        read_line(connection, line, sizeof line);
    } while (line[0] != '\0');
    skip_bytes(connection, strlen("ok"));
}

static bool is(const char *word, const char *wanted) {
    return strcmp(word, wanted) == 0;
}

int main(int argc, char **argv) {
    struct connection *current = NULL;
    for (int index = 1; index + 1 < argc; index += 2) {
        const char *verb = argv[index], *object = argv[index + 1];
        if (is(verb, "open")) {
            current = open_new(object);
        } else if (is(verb, "use")) {
            current = find(object);
        } else if (is(verb, "get")) {
            send_request(current, object);
            read_reply(current);
        } else if (is(verb, "send")) {
            send_request(current, object);
        } else if (is(verb, "read") && is(object, "reply")) {
            read_reply(current);
        } else if (is(verb, "read") && is(object, "end")) {
            skip_until_closed(current);
        } else if (is(verb, "shut")) {
            shutdown(current->fd, SHUT_WR);
        } else if (is(verb, "reset")) {
            struct linger abort = {.l_onoff = 1};
            setsockopt(current->fd, SOL_SOCKET, SO_LINGER, &abort, sizeof abort);
            close_connection(current);
        } else if (is(verb, "sleep")) {
            usleep(atoi(object) * 1000);
        } else if (is(verb, "create")) {
            create_file(object);
        } else if (is(verb, "await")) {
            await_file(object);
        } else {
            fail("unknown step: %s %s", verb, object);
        }
    }
}

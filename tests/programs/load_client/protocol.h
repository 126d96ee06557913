/* What the client needs to know of a protocol. A reply that reports an error ends the program. */
#pragma once
#include "connection.h"

/* Every request's text is shorter, so that it fits in a message with what its protocol adds. */
#define MAX_REQUEST_BYTES 512
#define MAX_MESSAGE_BYTES 4096

struct protocol {
    const char *name;
    /* Runs once on each new connection. NULL if the protocol has no handshake. */
    void (*log_in)(struct connection *connection);
    /* Sends a request. `is_last` says that the client will then close the connection. */
    void (*ask)(struct connection *connection, const char *request, bool is_last);
    /* Reads all of a reply. Returns whether the server keeps the connection open. */
    bool (*read_reply)(struct connection *connection);
};

extern const struct protocol HTTP, MEMCACHED, POSTGRESQL, REDIS;

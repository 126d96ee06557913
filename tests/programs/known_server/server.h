/* What the parts of `known_server` share. */
#include "../common.h"

#include <stdbool.h>

#define MAX_PATH_BYTES 256

/* Every reply is these two parts. */
#define REPLY_HEAD "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
#define REPLY_BODY "ok"

struct request {
    int fd;
    char path[MAX_PATH_BYTES];
    /* The client has asked for the connection to be closed after the reply. */
    bool is_last;
};

/* Reads a request, which must come in one piece. Returns false at the end of the connection. */
bool read_request(int fd, struct request *request);

/* Does what the path asks for. Returns whether the connection stays open. */
bool answer(const struct request *request);

/* Serves one connection at a time, and answers every request at once. */
_Noreturn void serve_with_io_uring(int listener);

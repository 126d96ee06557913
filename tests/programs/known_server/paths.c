/* What the server does for each path. Any path that is not named here gets its reply at once. */
#include "server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "../load_client/protocol.h"

/* The tests know this as the least time of each slow path. */
#define PAUSE_US 30000

bool read_request(int fd, struct request *request) {
    char text[1024];
    ssize_t length = read(fd, text, sizeof text - 1);
    if (length <= 0)
        return false;
    text[length] = '\0';
    *request = (struct request){.fd = fd, .is_last = strstr(text, "Connection: close") != NULL};
    sscanf(text, "GET %255[^ ]", request->path);
    return true;
}

static void write_text(int fd, const char *text) {
    if (write(fd, text, strlen(text)) != (ssize_t)strlen(text))
        fail("write: %s", strerror(errno));
}

TRACED static void take_a_nap(void) {
    usleep(PAUSE_US);
    NO_TAIL_CALL();
}

static void send_body_from_file(int fd) {
    int file = memfd_create("body", 0);
    write_text(file, REPLY_BODY);
    off_t offset = 0;
    if (sendfile(fd, file, &offset, strlen(REPLY_BODY)) < 0)
        fail("sendfile: %s", strerror(errno));
    close(file);
}

/* Gets `/nap` from the server that $UPSTREAM names. */
TRACED static void ask_upstream(void) {
    struct address address = parse_address(getenv("UPSTREAM"));
    struct connection upstream = {0};
    open_connection(&upstream, &address, 0);
    HTTP.ask(&upstream, "/nap", true);
    HTTP.read_reply(&upstream);
    close_connection(&upstream);
}

static bool is_for(const struct request *request, const char *path) {
    return strcmp(request->path, path) == 0;
}

bool answer(const struct request *request) {
    if (is_for(request, "/no-reply"))
        return false;
    if (is_for(request, "/hang"))
        return true;

    if (is_for(request, "/nap")) {
        take_a_nap();
    } else if (is_for(request, "/burn")) {
        burn_us(PAUSE_US);
    } else if (is_for(request, "/upstream")) {
        ask_upstream();
    } else if (is_for(request, "/block")) {
        create_file("blocked");
        await_file("released");
    }

    if (is_for(request, "/two-writes")) {
        write_text(request->fd, REPLY_HEAD);
        take_a_nap();
        write_text(request->fd, REPLY_BODY);
    } else if (is_for(request, "/nagle")) {
        int off = 0;
        setsockopt(request->fd, IPPROTO_TCP, TCP_NODELAY, &off, sizeof off);
        write_text(request->fd, REPLY_HEAD);
        write_text(request->fd, REPLY_BODY);
    } else if (is_for(request, "/sendfile")) {
        write_text(request->fd, REPLY_HEAD);
        take_a_nap();
        send_body_from_file(request->fd);
    } else {
        write_text(request->fd, REPLY_HEAD REPLY_BODY);
    }
    return !request->is_last;
}

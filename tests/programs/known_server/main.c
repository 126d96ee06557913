/* An HTTP server whose requests take known least times: known_server MODEL ADDRESS...
 *
 *   loop      one thread serves all connections
 *   pool      that thread only reads, and hands each request to the thread `worker`
 *   fork      each connection gets a process
 *   io_uring  one thread accepts, reads and writes through a ring
 *
 * The last two take one address. The server creates the file `ready` once it listens. `paths.c` has the paths. */
#include "server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/epoll.h>

#include "../load_client/connection.h"

/* The pool's queue has one place. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    bool is_full;
    struct request request;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER};

static int listen_on(const char *text) {
    struct address address = parse_address(text);
    int fd = socket(address.storage.ss_family, SOCK_STREAM, 0), on = 1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    int backlog = getenv("BACKLOG") ? atoi(getenv("BACKLOG")) : SOMAXCONN;
    if (bind(fd, (struct sockaddr *)&address.storage, address.length) != 0 || listen(fd, backlog) != 0)
        fail("cannot listen on %s: %s", text, strerror(errno));
    return fd;
}

/* Returns true, since the loop closes the connection when its client does. */
static bool hand_over(const struct request *request) {
    pthread_mutex_lock(&queue.lock);
    while (queue.is_full)
        pthread_cond_wait(&queue.has_changed, &queue.lock);
    queue.request = *request;
    queue.is_full = true;
    pthread_mutex_unlock(&queue.lock);
    pthread_cond_broadcast(&queue.has_changed);
    return true;
}

static void *work(void *unused) {
    for (;;) {
        pthread_mutex_lock(&queue.lock);
        while (!queue.is_full)
            pthread_cond_wait(&queue.has_changed, &queue.lock);
        struct request request = queue.request;
        queue.is_full = false;
        pthread_mutex_unlock(&queue.lock);
        pthread_cond_broadcast(&queue.has_changed);
        answer(&request);
    }
    return unused;
}

static void watch_for_input(int epoll, int fd) {
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event);
}

/* The listeners are the descriptors from `first` to `last`. */
static _Noreturn void run_loop(int first, int last, bool (*serve)(const struct request *)) {
    int epoll = epoll_create1(0);
    for (int listener = first; listener <= last; listener++)
        watch_for_input(epoll, listener);
    for (;;) {
        struct epoll_event event;
        if (epoll_wait(epoll, &event, 1, -1) != 1)
            continue;
        int fd = event.data.fd;
        struct request request;
        if (fd >= first && fd <= last)
            watch_for_input(epoll, accept(fd, NULL, NULL));
        else if (!read_request(fd, &request) || !serve(&request))
            close(fd);
    }
}

static _Noreturn void fork_for_each_connection(int listener) {
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        int fd = accept(listener, NULL, NULL);
        if (fork() == 0) {
            struct request request;
            while (read_request(fd, &request) && answer(&request)) {
            }
            _exit(0);
        }
        close(fd);
    }
}

int main(int argc, char **argv) {
    if (argc < 3)
        fail("usage: known_server loop|pool|fork|io_uring ADDRESS...");
    const char *model = argv[1];
    int first = listen_on(argv[2]), last = first;
    for (int index = 3; index < argc; index++)
        last = listen_on(argv[index]);

    if (strcmp(model, "io_uring") == 0)
        serve_with_io_uring(first);
    if (strcmp(model, "pool") == 0) {
        pthread_t worker;
        pthread_create(&worker, NULL, work, NULL);
        pthread_setname_np(worker, "worker");
        create_file("ready");
        run_loop(first, last, hand_over);
    }
    create_file("ready");
    if (strcmp(model, "fork") == 0)
        fork_for_each_connection(first);
    run_loop(first, last, answer);
}

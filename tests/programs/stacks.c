/* Waits with known stacks, objects and wakers. It is built without frame pointers. */
#include "common.h"

#include <arpa/inet.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/file.h>

enum { ROUNDS = 3, WAIT_US = 150000 };

static pthread_mutex_t cache = PTHREAD_MUTEX_INITIALIZER;
static sem_t is_held, is_asked, is_done;
static int reply[2];

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

TRACED void evict_all(void) {
    int keys[2000];
    for (long end_us = now_us() + 2 * WAIT_US; now_us() < end_us;) {
        for (int index = 0; index < 2000; index++) keys[index] = index * 7919 % 2003;
        qsort(keys, 2000, sizeof *keys, compare);
    }
}

TRACED void fetch_reply(void) {
    char byte;
    sem_post(&is_asked);
    if (read(reply[0], &byte, 1) != 1) abort();
}

TRACED void release_cache(void) {
    pthread_mutex_unlock(&cache);
    NO_TAIL_CALL();
}

static void *janitor(void *work) {
    pthread_setname_np(pthread_self(), "janitor");
    pthread_mutex_lock(&cache);
    sem_post(&is_held);
    ((void (*)(void))work)();
    release_cache();
    sem_wait(&is_done);
    return NULL;
}

TRACED void compose_reply(void) {
    usleep(WAIT_US);
    if (write(reply[1], "x", 1) != 1) abort();
}

static void *backend(void *unused) {
    pthread_setname_np(pthread_self(), "backend");
    for (;;) {
        sem_wait(&is_asked);
        compose_reply();
    }
    return unused;
}

TRACED void cache_get(void) {
    pthread_mutex_lock(&cache); /* the line that waits */
    pthread_mutex_unlock(&cache);
}

static inline __attribute__((always_inline)) void lookup(void) {
    cache_get();
    NO_TAIL_CALL();
}

TRACED void handle_request(void) {
    /* Pages that are never touched lie between this frame and its callees'. */
    char unused[40000];
    __asm__ volatile("" ::"r"(unused) : "memory");
    lookup();
}

TRACED void refresh(void) {
    cache_get();
    NO_TAIL_CALL();
}

static void contend(void (*holder)(void), void (*waiter)(void)) {
    pthread_t thread;
    pthread_create(&thread, NULL, janitor, holder);
    sem_wait(&is_held);
    waiter();
    sem_post(&is_done);
    pthread_join(thread, NULL);
}

TRACED void on_signal(int number) {
    usleep(WAIT_US + number);
    NO_TAIL_CALL();
}

TRACED void be_interrupted(void) {
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    NO_TAIL_CALL();
}

TRACED void await_journal(void) {
    int held = open("journal", O_RDWR | O_CREAT, 0666);
    flock(held, LOCK_EX);
    if (fork() == 0) {
        usleep(WAIT_US);
        flock(held, LOCK_UN);
        _exit(0);
    }
    flock(open("journal", O_RDWR), LOCK_EX);
    NO_TAIL_CALL();
}

/* Leaves the server's port and pid in the file `server`. */
TRACED void ask_server(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, &address, length) || listen(listener, 1) ||
        getsockname(listener, &address, &length) || connect(client, &address, length))
        abort();
    char byte;
    pid_t server = fork();
    if (server == 0) {
        int connection = accept(listener, NULL, NULL);
        usleep(WAIT_US);
        _exit(write(connection, "x", 1) != 1);
    }
    dprintf(open("server", O_WRONLY | O_CREAT, 0666), "%d %d\n", ntohs(address.sin_port), server);
    if (read(client, &byte, 1) != 1) abort();
}

TRACED void hang(void) {
    create_file("done");
    pause();
    NO_TAIL_CALL();
}

int main(int count, char **words) {
    pthread_t thread;
    if (pipe(reply) || sem_init(&is_held, 0, 0) || sem_init(&is_asked, 0, 0) || sem_init(&is_done, 0, 0))
        abort();
    pthread_create(&thread, NULL, backend, NULL);
    hold();
    if (count > 1 && strcmp(words[1], "requests") == 0) {
        for (int request = 0; request < 100; request++) handle_request();
        contend(evict_all, handle_request);
        return 0;
    }
    for (int round = 0; round < ROUNDS; round++) contend(evict_all, handle_request);
    contend(fetch_reply, refresh);
    be_interrupted();
    await_journal();
    ask_server();
    if (getenv("HOLD")) hang();
    return 0;
}

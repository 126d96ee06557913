/* Puts load on a server, and measures the latency that a client sees.
 *
 * Each thread is a closed loop: it thinks for a random time, sends a request and reads the reply. The output has
 * a line for each request, with its start and its end in nanoseconds of CLOCK_MONOTONIC. A request that needs a
 * new connection starts before `connect`. */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "options.h"

/* With the kernel's own choice, a whole reply could wait in the buffer, and no server would notice a slow reader. */
#define SLOW_READERS_BUFFER_BYTES (64 << 10)

static struct options options;
static atomic_int threads_left;

/* Holds some two million lines, so that no request waits for the log's file. */
static char log_buffer[64 << 20];

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Exponential pauses make the arrivals nearly a Poisson process, like those of independent users. */
static void think(unsigned short random_state[3]) {
    if (options.think_ms > 0)
        usleep(-log(1 - erand48(random_state)) * options.think_ms * 1000);
}

static void make_request(struct connection *connection, bool is_rare) {
    const char *request = is_rare ? options.rare_request : options.usual_request;
    long long start_ns = now_ns();
    if (connection->fd < 0) {
        open_connection(connection, &options.address, options.read_pause_us ? SLOW_READERS_BUFFER_BYTES : 0);
        if (options.protocol->log_in)
            options.protocol->log_in(connection);
    }
    connection->send_pause_us = is_rare ? options.send_pause_us : 0;
    connection->read_pause_us = is_rare ? options.read_pause_us : 0;
    bool stays_open = options.protocol->exchange(connection, request, options.is_one_shot);
    printf("%lld %lld\n", start_ns, now_ns());
    if (options.is_one_shot || !stays_open)
        close_connection(connection);
}

static void *run_client(void *index) {
    unsigned short random_state[3] = {(long)index, options.seed, (long)index};
    /* Similar seeds give similar first numbers. */
    for (int round = 0; round < 4; round++)
        erand48(random_state);
    struct connection connection = {.fd = -1};
    for (long done = 0; options.requests == 0 || done < options.requests; done++) {
        think(random_state);
        make_request(&connection, erand48(random_state) * 100 < options.rare_percent);
    }
    if (--threads_left == 0)
        kill(getpid(), SIGTERM);
    return NULL;
}

int main(int argc, char **argv) {
    options = parse_options(argc, argv);
    setvbuf(stdout, log_buffer, _IOFBF, sizeof log_buffer);
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);

    threads_left = options.threads;
    for (long index = 0; index < options.threads; index++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, run_client, (void *)index) != 0)
            fail("cannot start thread %ld", index);
    }
    int signal_number;
    sigwait(&stop, &signal_number);
    /* The lock is kept, so that no thread adds half a line. */
    flockfile(stdout);
    _exit(fflush(stdout) == 0 ? 0 : 1);
}

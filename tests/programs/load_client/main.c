/* Puts load on a server, and measures the latency that a client sees.
 *
 * Each client is a closed loop: it thinks for a random time, sends a request and reads the reply. `log.h` describes
 * the output. A request that needs a new connection starts before `connect`. */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "log.h"
#include "options.h"

/* With the kernel's own choice, a whole reply could wait in the buffer, and no server would notice a slow reader. */
#define SLOW_READERS_BUFFER_BYTES (64 << 10)

static struct options options;
static atomic_int threads_left;

struct client {
    struct connection connection;
    /* When its open request began, or 0 if it has none. */
    long long start_ns;
};

/* Exponential pauses make the arrivals nearly a Poisson process, like those of independent users. */
static void think(unsigned short random_state[3]) {
    if (options.think_ms > 0)
        usleep(-log(1 - erand48(random_state)) * options.think_ms * 1000);
}

/* Waits until the next request is due, and returns when the one after that is. Time that was lost is made up
 * for only if it was short, as after a sleep that overran. */
static long long keep_rate(long long due_ns) {
    const long long most_behind_ns = 1000000;
    long long ahead_ns = due_ns - now_ns();
    if (ahead_ns > 0)
        usleep(ahead_ns / 1000);
    if (-ahead_ns > most_behind_ns)
        due_ns = now_ns();
    return due_ns + 1e9 / options.rate;
}

static void begin_request(struct client *client, bool is_rare) {
    struct connection *connection = &client->connection;
    client->start_ns = now_ns();
    if (connection->fd < 0) {
        open_connection(connection, &options.address, options.read_pause_us ? SLOW_READERS_BUFFER_BYTES : 0);
        if (options.protocol->log_in)
            options.protocol->log_in(connection);
    }
    connection->send_pause_us = is_rare ? options.send_pause_us : 0;
    connection->read_pause_us = is_rare ? options.read_pause_us : 0;
    options.protocol->ask(connection, is_rare ? options.rare_request : options.usual_request, options.is_one_shot);
}

static void finish_request(struct client *client) {
    if (client->start_ns == 0)
        return;
    bool stays_open = options.protocol->read_reply(&client->connection);
    log_request(client->start_ns, now_ns());
    client->start_ns = 0;
    if (options.is_one_shot || !stays_open)
        close_connection(&client->connection);
}

static void *run_client(void *index) {
    unsigned short random_state[3] = {(long)index, options.seed, (long)index};
    /* Similar seeds give similar first numbers. */
    for (int round = 0; round < 4; round++)
        erand48(random_state);
    struct client *clients = calloc(options.connections, sizeof *clients);
    if (!clients)
        fail("there is no memory for %d connections", options.connections);
    for (int turn = 0; turn < options.connections; turn++)
        clients[turn].connection.fd = -1;

    long long due_ns = 0;
    for (long begun = 0; options.requests == 0 || begun < options.requests; begun++) {
        struct client *client = &clients[begun % options.connections];
        finish_request(client);
        think(random_state);
        if (options.rate > 0)
            due_ns = keep_rate(due_ns);
        begin_request(client, erand48(random_state) * 100 < options.rare_percent);
    }
    for (int turn = 0; turn < options.connections; turn++)
        finish_request(&clients[turn]);
    if (--threads_left == 0)
        kill(getpid(), SIGTERM);
    return NULL;
}

int main(int argc, char **argv) {
    options = parse_options(argc, argv);
    open_log(options.sums_up);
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
    close_log();
}

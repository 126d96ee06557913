/* Opens connections at a steady rate, and makes one request on each: many_connections keep|close ADDRESS COUNT RATE
 *
 * With `keep` they all stay open: the program creates the file `ready`, and then waits for a signal. */
#include "common.h"
#include "load_client/protocol.h"

#define NS_PER_SECOND 1000000000LL

static void sleep_until(struct timespec start, long long later_ns) {
    long long due_ns = start.tv_nsec + later_ns;
    struct timespec due = {start.tv_sec + due_ns / NS_PER_SECOND, due_ns % NS_PER_SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
}

int main(int argc, char **argv) {
    if (argc != 5)
        fail("usage: many_connections keep|close ADDRESS COUNT RATE");
    bool keeps = strcmp(argv[1], "keep") == 0;
    struct address address = parse_address(argv[2]);
    long count = atol(argv[3]), per_second = atol(argv[4]);

    struct connection connection = {0};
    struct timespec start;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long index = 0; index < count; index++) {
        sleep_until(start, index * NS_PER_SECOND / per_second);
        open_connection(&connection, &address, 0);
        HTTP.ask(&connection, "/", !keeps);
        HTTP.read_reply(&connection);
        if (!keeps) {
            /* Whoever closes first keeps its port for a minute, and a client would run out of them. */
            skip_until_closed(&connection);
            close_connection(&connection);
        }
    }
    if (keeps) {
        create_file("ready");
        pause();
    }
}

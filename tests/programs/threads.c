/* Four threads (or argv[1]), each with 10 rounds of:
 *   round_trip > descend > descend > descend > nap (2 ms), and check, which fails 3 times. */
#include "common.h"

TRACED void nap(void) {
    usleep(2000);
    NO_TAIL_CALL();
}

TRACED int descend(int depth) {
    if (depth > 1)
        descend(depth - 1);
    else
        nap();
    NO_TAIL_CALL();
    return depth;
}

TRACED int check(int round) { return round < 3 ? -EAGAIN : round; }

TRACED int round_trip(int round) { return descend(3) + (check(round) < 0); }

TRACED void never_called(void) {}

static void *work(void *index) {
    name_thread("worker", index);
    for (int round = 0; round < 10; round++)
        round_trip(round);
    return NULL;
}

int main(int count, char **arguments) {
    hold();
    run_threads(count > 1 ? atoi(arguments[1]) : 4, work);
    puts("done");
    return 7;
}

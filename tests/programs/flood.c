/* flood THREADS BURSTS CALLS: each thread makes BURSTS bursts of CALLS calls of outer > inner,
 * and sleeps for 30 ms, outside any call, after each. */
#include "common.h"

static long bursts, calls;

TRACED long inner(long value) { return value + 1; }

TRACED long outer(long value) { return inner(value) + 1; }

static void *work(void *index) {
    long value = 0;
    name_thread("flood", index);
    for (long burst = 0; burst < bursts; burst++) {
        for (long call = 0; call < calls; call++)
            value = outer(value);
        usleep(30000);
    }
    /* No probe may change a result. */
    if (value != 2 * bursts * calls)
        abort();
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 4)
        return 2;
    bursts = atol(arguments[2]);
    calls = atol(arguments[3]);
    hold();
    run_threads(atoi(arguments[1]), work);
    puts("done");
    return 0;
}

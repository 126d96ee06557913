#include "log.h"

#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "connection.h"

#define SLOT_NS 10000000LL
/* Enough for an hour. */
#define SLOTS 360000

struct slot {
    atomic_llong requests, longest_ns;
};

static bool is_summary;
static long long begin_ns;
static struct slot slots[SLOTS];

/* Holds some two million lines, so that no request waits for the log's file. */
static char buffer[64 << 20];

long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

void open_log(bool sums_up) {
    is_summary = sums_up;
    begin_ns = now_ns();
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
}

void log_request(long long start_ns, long long end_ns) {
    if (!is_summary) {
        printf("%lld %lld\n", start_ns, end_ns);
        return;
    }
    long long index = (end_ns - begin_ns) / SLOT_NS;
    if (index >= SLOTS)
        fail("a summary has room for only an hour");
    struct slot *slot = &slots[index];
    slot->requests++;
    /* An exchange that fails has read the value that another thread has just stored. */
    long long longest_ns = slot->longest_ns, duration_ns = end_ns - start_ns;
    while (duration_ns > longest_ns && !atomic_compare_exchange_weak(&slot->longest_ns, &longest_ns, duration_ns)) {
    }
}

void close_log(void) {
    /* The lock is kept, so that no thread adds half a line. */
    flockfile(stdout);
    long long whole_slots = is_summary ? (now_ns() - begin_ns) / SLOT_NS : 0;
    for (long long index = 0; index < whole_slots && index < SLOTS; index++)
        printf("%lld %lld %lld\n", begin_ns + index * SLOT_NS, slots[index].requests, slots[index].longest_ns);
    _exit(fflush(stdout) == 0 ? 0 : 1);
}

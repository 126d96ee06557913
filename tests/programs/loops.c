/* Two loops that take the CPU in a ratio of 3:1, and some time in the kernel. */
#include "common.h"

enum { ROUNDS = 100000 };

static long cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

TRACED void heavy(void) {
    for (volatile int round = 0; round < ROUNDS; round++) {
    }
}

TRACED static void light(void) {
    for (volatile int round = 0; round < ROUNDS; round++) {
    }
}

TRACED void both(void) {
    /* In turns, so that a disturbance hits both alike. */
    long until = cpu_ms();
    for (int turn = 0; turn < 10; turn++) {
        for (until += 75; cpu_ms() < until;)
            heavy();
        for (until += 25; cpu_ms() < until;)
            light();
    }
}

TRACED void in_kernel(void) {
    static char bytes[1 << 20];
    int source = open("/dev/urandom", O_RDONLY);
    for (long until = cpu_ms() + 200; cpu_ms() < until && read(source, bytes, sizeof bytes) > 0;) {
    }
}

static void *work(void *index) {
    both();
    in_kernel();
    return index;
}

int main(void) {
    hold();
    run_threads(1, work);
    return 0;
}

/* Spends most of its time in `grind`, and calls the empty `blip` 10,000 times. No frame pointers. */
#include "common.h"

TRACED void blip(void) { NO_TAIL_CALL(); }

TRACED void grind(void) {
    for (volatile int round = 0; round < 3000000; round++) {
    }
}

int main(void) {
    struct timespec used = {0};
    for (int round = 0; round < 10000; round++)
        blip();
    for (; used.tv_sec == 0; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used))
        grind();
    return 0;
}

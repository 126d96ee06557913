/* One request in 50 calls a tiny function 200,000 times. With -DINLINED no frame lies between that and `main`.
   With -DTAIL each request ends in a jump to that function. Once the file `stop` exists, it prints its longest request in microseconds. */
#include "common.h"

#ifdef INLINED
#define STEP static inline __attribute__((always_inline))
#else
#define STEP TRACED
#endif

volatile unsigned long sink;

TRACED unsigned long scramble(unsigned long key) {
    for (int round = 0; round < 24; round++)
        key = (key ^ key >> 29) * 0xbf58476d1ce4e5b9;
    return key;
}

STEP void rebuild(void) {
    for (int key = 0; key < 200000; key++)
        sink += scramble(key);
}

STEP void handle(int number) {
    for (int step = 0; step < 50000; step++)
        sink++;
    if (number % 50 == 0)
        rebuild();
#ifdef TAIL
    scramble(number);
#else
    NO_TAIL_CALL();
#endif
}

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int main(void) {
    long longest_us = 0;
    create_file("ready");
    for (int number = 0; access("stop", F_OK) != 0; number++) {
        long start_us = now_us();
        handle(number);
        long took_us = now_us() - start_us;
        longest_us = took_us > longest_us ? took_us : longest_us;
        usleep(1000);
    }
    printf("%ld\n", longest_us);
}

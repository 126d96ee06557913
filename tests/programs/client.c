/* Calls into its private library, into libc's indirect `strlen`, and both functions that are
 * named `helper`. The counts differ, so that no two can be mistaken. */
#include "common.h"

int answer(void), first_answer(void), original(int), nickname(int), chosen(void), other_file(int);
__asm__(".symver first_answer, answer@V1");

static TRACED int helper(int value) { return value + 1; }

/* The compiler clones this for its constant argument. */
static __attribute__((noinline)) int cloned(int value, int scale) { return getpid() * scale > value; }

static inline __attribute__((always_inline)) int inlined_away(int value) { return value + 2; }

TRACED int measure(const char *text) { return strlen(text) + 1; }

int main(void) {
    int sum = 0;
    hold();
    for (int round = 0; round < 12; round++) {
        sum += answer() + chosen() + helper(round) + measure("text") + cloned(round, 0) + inlined_away(round);
        if (round < 5)
            sum += first_answer() + original(round) + other_file(round);
        if (round < 2)
            sum += nickname(round);
    }
    printf("%d\n", sum);
    return 0;
}

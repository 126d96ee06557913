/* 50,000 functions, f0 to f49999. Calls each once, then f1 to f8 flat out for half a second each. */
#include "common.h"

__asm__(".pushsection .text\n"
        ".macro function\n"
        ".type f\\@, @function\n"
        ".balign 16\n"
        "f\\@: push %rbp; pop %rbp; ret\n"
        ".size f\\@, . - f\\@\n"
        ".endm\n"
        ".rept 50000; function; .endr\n"
        ".popsection");

extern char f0[];

static void call(int index) { ((void (*)(void))(f0 + 16 * index))(); }

static double now_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void) {
    for (int index = 0; index < 50000; index++)
        call(index);
    for (int index = 1; index <= 8; index++)
        for (double end = now_seconds() + 0.5; now_seconds() < end;)
            call(index);
    return 0;
}

/* 30 calls of attempt > middle > leaper. Every third jumps back to `attempt`, over both. */
#include "common.h"
#include <setjmp.h>

static jmp_buf back;

TRACED int leaper(int round) {
    if (round % 3 == 0)
        longjmp(back, 1);
    return round;
}

TRACED int middle(int round) { return leaper(round) + 1; }

TRACED int recover(void) { return 0; }

TRACED int attempt(int round) { return setjmp(back) ? recover() - 1 : middle(round) + 1; }

int main(void) {
    for (volatile int round = 0; round < 30; round++)
        printf("%d ", attempt(round));
    return 0;
}

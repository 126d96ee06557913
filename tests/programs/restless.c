/* Makes a million long jumps within one call, as an interpreter may. */
#include "common.h"
#include <setjmp.h>

static jmp_buf loop;
static volatile int jumps;

TRACED void interpret(void) {
    setjmp(loop);
    if (++jumps < 1000000)
        longjmp(loop, 1);
}

int main(void) {
    interpret();
    return 0;
}

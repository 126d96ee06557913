/* Tail calls, 10 of each shape. `sleeper` takes 2 ms and fails. */
#include "common.h"

TRACED int sleeper(int round) { return usleep(2000) - 1 - round; }

TRACED int one_jump(int round) { return sleeper(round); }

TRACED int two_jumps(int round) { return one_jump(round + 1); }

TRACED int through_pointer(int (*callee)(int), int round) { return callee(round); }

TRACED int into_library(void) { return usleep(1); }

/* A jump table in a function without a frame looks like a tail call. */
TRACED int by_switch(int round, int value) {
    switch (round) {
    case 0: return value + 11;
    case 1: return value * 13;
    case 2: return value << 2;
    case 3: return value ^ 17;
    case 4: return value / 3;
    case 5: return value | 19;
    case 6: return value & 23;
    default: return 0;
    }
}

/* `count_down` loops back to its first instruction; `if_odd` ends in a conditional tail call. */
int count_down(int from), if_odd(int round);
#define FUNCTION(name, code)                                                                       \
    __asm__(".text\n.globl " name "\n.type " name ", %function\n" name ":\n.cfi_startproc\n" code \
            "\n.cfi_endproc\n.size " name ", .-" name)
#ifdef __x86_64__
FUNCTION("count_down", "sub $1, %edi\njg count_down\nxor %eax, %eax\nret");
FUNCTION("if_odd", "test $1, %edi\njnz sleeper\nxor %eax, %eax\nret");
#else
FUNCTION("count_down", "subs w0, w0, 1\nb.gt count_down\nret");
FUNCTION("if_odd", "tst w0, 1\nb.ne sleeper\nmov w0, 0\nret");
#endif

int main(void) {
    hold();
    for (int round = 0; round < 10; round++)
        printf("%d\n", two_jumps(round) + through_pointer(sleeper, round) + into_library() +
                           by_switch(round, 100) + count_down(100) + if_odd(round));
    return 0;
}

/* Recursion: `direct` 500 deep, `even` and `odd` 200 deep together, and `hidden` 100 deep through
 * a pointer, where no disassembly sees it. `caller_of` reads its own return address. */
#include "common.h"

#define RECURSIVE(name, callee)                                                                    \
    TRACED int name(int depth) {                                                                   \
        int below = depth > 1 ? callee(depth - 1) : 0;                                             \
        NO_TAIL_CALL();                                                                            \
        return below + 1;                                                                          \
    }

int odd(int depth);
static int (*volatile pointer)(int);

RECURSIVE(direct, direct)
RECURSIVE(even, odd)
RECURSIVE(odd, even)
RECURSIVE(hidden, pointer)

TRACED char *caller_of(void) { return __builtin_return_address(0); }

TRACED int all(void) { return direct(500) + even(200) + hidden(100); }

int main(void) {
    pointer = hidden;
    printf("%d %ld\n", all(), caller_of() - (char *)main);
    return 0;
}

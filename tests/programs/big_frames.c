/* For -fsplit-stack: each of its 10 calls of `outer` and `inner` needs a new piece of stack. */
#include "common.h"

TRACED int inner(int at) {
    volatile char bytes[50000];
    return bytes[at] = 1, bytes[at];
}

TRACED int outer(int at) {
    volatile char bytes[30000];
    return bytes[at] = inner(at), bytes[at];
}

int main(void) {
    for (int round = 0; round < 10; round++)
        printf("%d\n", outer(round));
    return 0;
}

/* Results of several types; each function fails in 3 of its 10 calls. Its thread's name is one
 * that no output may act on. */
#include "common.h"
#include <stdbool.h>

TRACED int as_int(int round) { return round < 3 ? -11 : 1; }
TRACED long as_long(int round) { return round < 3 ? -(1L << 32) : 0x80000000L; }
TRACED void *as_pointer(int round) { return round < 3 ? NULL : (void *)0x7f1280001000; }
TRACED bool as_bool(int round) { return round >= 3; }
TRACED void as_void(int round) { as_int(round); }

int main(void) {
    pthread_setname_np(pthread_self(), "=\033[2J\n\xff\xc2\x9b\"");
    for (int round = 0; round < 10; round++) {
        as_long(round);
        as_pointer(round);
        as_bool(round);
        as_void(round);
    }
    return 0;
}

/* One call of `by_jump` and one of `by_throw` is abandoned after 300 ms. After each, the program
 * sleeps for 700 ms deeper in the stack than that call was. Each then returns 20 times. */
#include "common.h"
#include <setjmp.h>

static jmp_buf recovery;

TRACED int by_jump(bool times_out) {
    usleep(times_out ? 300000 : 100);
    if (times_out)
        longjmp(recovery, 1);
    return 1;
}

TRACED int by_throw(bool times_out) {
    usleep(times_out ? 300000 : 100);
    if (times_out)
        throw 1;
    return 1;
}

int main() {
    if (!setjmp(recovery))
        by_jump(true);
    usleep(700000);
    try {
        by_throw(true);
    } catch (int) {
    }
    usleep(700000);
    for (int round = 0; round < 20; round++)
        by_jump(false), by_throw(false);
    return 0;
}

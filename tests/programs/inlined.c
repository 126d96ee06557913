/* `step` is called once through a pointer, and is inlined for its other calls. */
#include "common.h"

void step(int us) {
    usleep(us); /* the line that waits */
    NO_TAIL_CALL();
}

TRACED void walk(void) {
    step(200000);
    NO_TAIL_CALL();
}

int main(void) {
    void (*volatile indirect)(int) = step;
    indirect(1);
    walk();
    return 0;
}

/* paced CALLS MICROSECONDS: calls `fixed`, and `pause_for` with that long a sleep, CALLS times. */
#include "common.h"

TRACED void fixed(void) {
    burn_us(100);
}

TRACED void pause_for(int us) {
    usleep(us);
    NO_TAIL_CALL();
}

TRACED void run(int calls, int us) {
    for (int call = 0; call < calls && access("stop", F_OK) != 0; call++) {
        fixed();
        pause_for(us);
    }
}

int main(int count, char **arguments) {
    if (count != 3)
        return 2;
    hold();
    run(atoi(arguments[1]), atoi(arguments[2]));
    puts("paced is done");
    return 0;
}

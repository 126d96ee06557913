/* Waits of each kind, on one CPU: two threads compete for it while a third sleeps; then one thread
 * blocks, and another is woken by the first. */
#include "common.h"

static int ends[2];

TRACED void doze(void) {
    usleep(30000);
    NO_TAIL_CALL();
}

TRACED void compete(void) {
    burn_us(300000);
}

TRACED void stall(void) {
    block_us(100000);
    NO_TAIL_CALL();
}

TRACED int listen_once(void) {
    char byte;
    return read(ends[0], &byte, 1) != 1;
}

static void *race(void *index) {
    name_thread((long)index < 2 ? "rival" : "sleeper", index);
    if ((long)index < 2)
        compete();
    for (int round = 0; (long)index == 2 && round < 10; round++)
        doze();
    return NULL;
}

static void *talk(void *index) {
    name_thread(index ? "listener" : "speaker", index);
    if (index)
        return (void *)(long)listen_once();
    stall();
    return (void *)write(ends[1], "", 1);
}

int main(void) {
    stay_on_one_cpu();
    if (pipe(ends) != 0)
        return 1;
    run_threads(3, race);
    run_threads(2, talk);
    return 0;
}

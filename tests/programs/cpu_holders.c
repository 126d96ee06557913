/* A thread waits for its CPU. `hog` has it for most of each wait, and `visitor` has it last. */
#include "common.h"

#include <semaphore.h>

enum { ROUNDS = 5 };

static sem_t is_hog_done, is_visitor_done;
static volatile int is_over;

TRACED void starve(void) {
    while (!is_over) {
    }
}

static void *play(void *role) {
    const char *names[] = {"victim", "hog", "visitor"};
    pthread_setname_np(pthread_self(), names[(long)role]);
    if ((long)role == 0) {
        sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
        starve();
    }
    for (int round = 0; (long)role == 1 && round < ROUNDS; round++) {
        usleep(20000);
        burn_us(100000);
        sem_post(&is_hog_done);
        sem_wait(&is_visitor_done);
    }
    for (int round = 0; (long)role == 2 && round < ROUNDS; round++) {
        sem_wait(&is_hog_done);
        burn_us(2000);
        sem_post(&is_visitor_done);
    }
    is_over = 1;
    return NULL;
}

int main(void) {
    stay_on_one_cpu();
    if (sem_init(&is_hog_done, 0, 0) || sem_init(&is_visitor_done, 0, 0)) abort();
    run_threads(3, play);
    return 0;
}

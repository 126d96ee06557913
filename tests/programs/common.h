/* Shared by the programs that the tests trace. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Stays a real function, called in the ordinary way. */
#define TRACED __attribute__((noipa))

/* After a call, keeps it from becoming a tail call or a loop. */
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")

static inline void create_file(const char *name) {
    close(open(name, O_WRONLY | O_CREAT, 0666));
}

static inline void await_file(const char *name) {
    while (access(name, F_OK) != 0)
        usleep(5000);
}

/* With HOLD set, lets a tracer attach before the work begins. */
static inline void hold(void) {
    if (getenv("HOLD")) {
        create_file("ready");
        await_file("go");
    }
}

static inline void run_threads(int count, void *(*work)(void *)) {
    pthread_t threads[1024];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    for (long index = 0; index < count; index++)
        if (pthread_create(&threads[index], &small, work, (void *)index) != 0)
            abort();
    for (int index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
}

static inline void name_thread(const char *prefix, void *index) {
    char name[16];
    snprintf(name, sizeof name, "%s-%d", prefix, (int)(long)index);
    pthread_setname_np(pthread_self(), name);
}

/* Stays on the CPU until the thread has used this much of it. */
static inline void burn_us(long us) {
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (volatile int round = 0; round < 20000; round++) {
        }
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < us);
}

/* Waits uninterruptibly, as the parent of a `vfork` does, with no need for a disk. */
static inline void block_us(int us) {
    pid_t child = vfork();
    if (child == 0) {
        usleep(us);
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

static inline void stay_on_one_cpu(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

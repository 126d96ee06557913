/* The main thread exits first; then a worker calls `step` 20 times. With an argument, the main
 * thread is gone before a tracer can attach. With LATE set, it then loads that library. */
#include "common.h"
#include <dlfcn.h>

TRACED int step(int value) { return value + 1; }

static void *work(void *is_early) {
    usleep(100000);
    if (is_early)
        hold();
    else
        await_file("resume");
    for (int round = 0; round < 20; round++)
        step(round);
    if (getenv("LATE"))
        ((int (*)(int))dlsym(dlopen(getenv("LATE"), RTLD_NOW), "original"))(0);
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t worker;
    pthread_create(&worker, NULL, work, count > 1 ? arguments : NULL);
    if (count == 1)
        hold();
    pthread_exit(NULL);
}

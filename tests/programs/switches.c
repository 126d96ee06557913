/* Two threads compete for one CPU, and sleep now and then. Each prints its id and the context
 * switches that the kernel had counted for it shortly before it exited. */
#include "common.h"
#include <sys/resource.h>

static void *work(void *unused) {
    struct rusage usage;
    for (int round = 0; round < 20; round++) {
        for (volatile int spin = 0; spin < 1000000; spin++) {
        }
        usleep(500);
    }
    getrusage(RUSAGE_THREAD, &usage);
    printf("%d %ld\n", gettid(), usage.ru_nvcsw + usage.ru_nivcsw);
    return unused;
}

int main(void) {
    stay_on_one_cpu();
    run_threads(2, work);
    return 0;
}

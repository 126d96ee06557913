/* Has USDT probes with semaphores: ten jobs of 1 ms, of which the last takes 50 ms, and five ticks.
 * With an argument it then forks, and both keep the semaphores' sum in a file until `stop` appears. */
#include "common.h"
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

#define SEMAPHORE __attribute__((section(".probes"))) volatile unsigned short
SEMAPHORE shop_job__start_semaphore, shop_job__done_semaphore, shop_tick_semaphore;

static void show_semaphores(const char *file) {
    char next[32], sum[2] = {0};
    snprintf(next, sizeof next, "%s.new", file);
    while (access("stop", F_OK) != 0) {
        sum[0] = '0' + shop_job__start_semaphore + shop_job__done_semaphore + shop_tick_semaphore;
        if (symlink(sum, next) || rename(next, file))
            exit(1);
        usleep(20000);
    }
}

int main(int count, char **words) {
    char names[2][8] = {"usual", "rare"};
    hold();
    for (int job = 0; job < 10; job++) {
        if (shop_job__start_semaphore)
            STAP_PROBE3(shop, job__start, names[job == 9] + 0, -job, 42);
        usleep(job == 9 ? 50000 : 1000);
        if (shop_job__done_semaphore)
            STAP_PROBE(shop, job__done);
        if (shop_tick_semaphore && job % 2)
            STAP_PROBE1(shop, tick, job > 5);
    }
    if (count > 1)
        show_semaphores(fork() ? words[1] : "child");
    /* A child that lived on could miss the file `stop`, and take the place of the next run's. */
    wait(NULL);
    return puts("done") < 0;
}

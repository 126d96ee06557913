/* For each line of input, calls `step` 1,001 times and answers with a line. Runs at a real-time
   priority, so it takes its CPU at once from whoever wakes it. */
#include "common.h"

TRACED int step(int value) { return value + 1; }

int main(void) {
    char byte;
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}) != 0) {
        perror("sched_setscheduler");
        return 1;
    }
    while (write(1, "\n", 1) == 1 && read(0, &byte, 1) == 1)
        for (int round = 0; round < 1001; round++)
            step(round);
    return 0;
}

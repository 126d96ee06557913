/* For each line of input, calls `step` 1,001 times and answers with a line. */
#include "common.h"

TRACED int step(int value) { return value + 1; }

int main(void) {
    char byte;
    while (write(1, "\n", 1) == 1 && read(0, &byte, 1) == 1)
        for (int round = 0; round < 1001; round++)
            step(round);
    return 0;
}

/* Built with -mavx2, each function starts with instructions that the kernel cannot probe. */
#include "common.h"

TRACED double mix(double from, double to, double share) { return from * (1 - share) + to * share * share; }

int main(void) {
    double sum = 0;
    for (int round = 0; round < 100; round++)
        sum += mix(round, 2, 0.5);
    printf("%g\n", sum);
}

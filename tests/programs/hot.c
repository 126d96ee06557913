/* Each `batch` calls `hot` 2,000 times, `leap` (a tail call of `hot`) once, and sleeps. It goes on for
 * 50 batches after the file `stop` appears, and prints how many there were. */
#include "common.h"

TRACED long hot(long value) { return value + 1; }

TRACED long leap(long value) { return hot(value); }

TRACED long batch(long value) {
    for (int call = 0; call < 2000; call++)
        value = hot(value);
    value = leap(value);
    usleep(10000);
    return value;
}

int main(void) {
    long batches = 0, value = 0;
    for (int after_stop = 0; after_stop < 50; after_stop += access("stop", F_OK) == 0, batches++)
        value = batch(value);
    printf("%ld\n", batches);
    return value != batches * 2001;
}

/* Calls `beat` until the file `stop` appears, then says whether its code is as it was. */
#include "common.h"

TRACED long beat(long value) {
    usleep(200);
    return value + 1;
}

static void *hang(void *unused) {
    int ends[2];
    pthread_setname_np(pthread_self(), "hung");
    return pipe(ends) == 0 && read(ends[0], ends, 1) ? unused : NULL;
}

int main(void) {
    unsigned char code[16];
    pthread_t hung;
    long beats = 0, value = 0;
    memcpy(code, (void *)beat, sizeof code);
    pthread_create(&hung, NULL, hang, NULL);
    usleep(100000);
    create_file("ready");
    for (; access("stop", F_OK) != 0; beats++)
        value = beat(value);
    puts(value == beats && !memcmp(code, (void *)beat, sizeof code) ? "intact" : "changed");
    return 0;
}

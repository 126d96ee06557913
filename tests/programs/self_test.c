/* Checks its own code a moment after its start, under the name that BoringSSL's FIPS module gives that. */
#include "common.h"

TRACED void encrypt_block(void) { usleep(1000); NO_TAIL_CALL(); }

/* Compares the code in memory with that in the file. */
TRACED int BORINGSSL_integrity_test(void) {
    extern char __executable_start[];
    char *code = (char *)encrypt_block, stored[24];
    int file = open("/proc/self/exe", O_RDONLY);
    return pread(file, stored, sizeof stored, code - __executable_start) > 0 && !memcmp(stored, code, sizeof stored);
}

int main(void) {
    usleep(500000);
    if (!BORINGSSL_integrity_test())
        abort();
    create_file("ready");
    while (access("stop", F_OK) != 0)
        encrypt_block();
}

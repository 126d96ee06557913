/* System calls that fail in known ways. */
#include "common.h"
#include <sys/stat.h>

int main(void) {
    for (int round = 0; round < 30; round++) {
        close(open("/dev/null", O_RDONLY));
        if (round < 7 && mkdir("/no/such/place", 0) == 0)
            return 1;
        if (round < 5 && mkdir("/", 0) == 0)
            return 1;
        if (round < 3)
            close(-1);
    }
    return 0;
}

/* Asks for its pid five times, through the 32-bit table of system calls. */
#include "common.h"

int main(void) {
    for (int round = 0; round < 5; round++) {
        long number = 20;
        __asm__ volatile("int $0x80" : "+a"(number)::"r8", "r9", "r10", "r11", "memory");
        if (number != getpid())
            return 1;
    }
    return 0;
}

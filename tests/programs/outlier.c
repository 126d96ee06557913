/* 1,000 requests. One in a hundred is blocked for 40 ms in `commit`, and returns its number. */
#include "common.h"

TRACED void parse(void) {
    burn_us(100);
}

TRACED void commit(int number) {
    if (number % 100 == 42)
        block_us(40000);
    NO_TAIL_CALL();
}

TRACED int request(int number) {
    parse();
    commit(number);
    return number;
}

int main(void) {
    for (int number = 0; number < 1000; number++)
        request(number);
    return 0;
}

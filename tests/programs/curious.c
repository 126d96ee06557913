/* `ask` tail-calls a library function that reads its return address. */
#include "common.h"

char *who_calls(void);

#ifdef LIBRARY
char *who_calls(void) { return __builtin_return_address(0); }
#else
TRACED char *ask(void) { return who_calls(); }

int main(void) { return printf("%ld\n", ask() - (char *)main) < 0; }
#endif

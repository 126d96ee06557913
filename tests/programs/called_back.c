/* Plain C, whose C++ library throws through its callback. */
#include "common.h"

int catch_around(int (*callback)(void)), throw_now(void);

TRACED int callback(void) { return throw_now() + 1; }

int main(void) { return catch_around(callback); }

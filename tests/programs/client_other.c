/* The second file of `client`. */
#include "common.h"

static TRACED int helper(int value) { return value + 2; }

int other_file(int value) { return helper(value) + 1; }

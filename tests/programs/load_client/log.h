/* What the client prints about its requests. All times are nanoseconds of CLOCK_MONOTONIC.
 *
 * As a rule each request has a line with its start and its end. A summary has a line for every 10 ms instead,
 * with the start of that slot, the number of requests that ended in it, and the duration of their longest. */
#pragma once
#include <stdbool.h>

long long now_ns(void);

void open_log(bool sums_up);
void log_request(long long start_ns, long long end_ns);
/* Prints what is left, and ends the program. */
_Noreturn void close_log(void);

/* The client's command line. `USAGE` in options.c describes each option. */
#pragma once
#include "protocol.h"

struct options {
    const struct protocol *protocol;
    struct address address;
    const char *usual_request;
    const char *rare_request;
    double rare_percent;
    int threads;
    /* For each thread. Each has one request under way. */
    int connections;
    double think_ms;
    /* The most requests a second from each thread. 0 means no limit. */
    double rate;
    /* For each thread. 0 means no limit. */
    long requests;
    bool is_one_shot;
    long send_pause_us;
    long read_pause_us;
    long seed;
    bool sums_up;
};

struct options parse_options(int argc, char **argv);

#include "options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static const char USAGE[] =
    "usage: load_client [OPTIONS] http|redis|memcached|postgresql ADDRESS USUAL_REQUEST [RARE_REQUEST]\n"
    "  --threads N         clients that each wait for a reply before they ask again (1)\n"
    "  --connections N     how many of those clients each thread plays, in turn (1)\n"
    "  --rate R            the most requests a second from each thread\n"
    "  --think-ms MS       the mean of the random pause before each request (0)\n"
    "  --requests N        end after this many from each thread, and not only on SIGTERM\n"
    "  --one-shot          open a connection for each request\n"
    "  --rare-percent P    how many requests are the rare one (0)\n"
    "  --send-pause-us US  pause in the middle of sending a rare request\n"
    "  --read-pause-us US  pause before each read of the reply to a rare request\n"
    "  --seed N            for the pauses and the choice of requests (1)\n"
    "  --summary           print a line for every 10 ms, and not one for each request";

static const struct option FLAGS[] = {
    {"threads", required_argument, NULL, 't'},
    {"connections", required_argument, NULL, 'c'},
    {"rate", required_argument, NULL, 'a'},
    {"summary", no_argument, NULL, 'u'},
    {"think-ms", required_argument, NULL, 'k'},
    {"requests", required_argument, NULL, 'n'},
    {"one-shot", no_argument, NULL, 'o'},
    {"rare-percent", required_argument, NULL, 'p'},
    {"send-pause-us", required_argument, NULL, 's'},
    {"read-pause-us", required_argument, NULL, 'r'},
    {"seed", required_argument, NULL, 'e'},
    {0},
};

static const struct protocol *find_protocol(const char *name) {
    const struct protocol *all[] = {&HTTP, &MEMCACHED, &POSTGRESQL, &REDIS};
    for (size_t index = 0; index < sizeof all / sizeof *all; index++)
        if (strcmp(all[index]->name, name) == 0)
            return all[index];
    fail("%s", USAGE);
}

struct options parse_options(int argc, char **argv) {
    struct options options = {.threads = 1, .connections = 1, .seed = 1};
    int flag;
    while ((flag = getopt_long(argc, argv, "", FLAGS, NULL)) != -1) {
        switch (flag) {
        case 't': options.threads = atoi(optarg); break;
        case 'c': options.connections = atoi(optarg); break;
        case 'a': options.rate = atof(optarg); break;
        case 'u': options.sums_up = true; break;
        case 'k': options.think_ms = atof(optarg); break;
        case 'n': options.requests = atol(optarg); break;
        case 'o': options.is_one_shot = true; break;
        case 'p': options.rare_percent = atof(optarg); break;
        case 's': options.send_pause_us = atol(optarg); break;
        case 'r': options.read_pause_us = atol(optarg); break;
        case 'e': options.seed = atol(optarg); break;
        default: fail("%s", USAGE);
        }
    }
    char **words = argv + optind;
    int count = argc - optind;
    if (count < 3 || count > 4 || options.threads < 1 || options.connections < 1)
        fail("%s", USAGE);
    options.protocol = find_protocol(words[0]);
    options.address = parse_address(words[1]);
    options.usual_request = words[2];
    options.rare_request = count == 4 ? words[3] : words[2];
    if (strlen(options.usual_request) >= MAX_REQUEST_BYTES || strlen(options.rare_request) >= MAX_REQUEST_BYTES)
        fail("a request must be shorter than %d bytes", MAX_REQUEST_BYTES);
    return options;
}

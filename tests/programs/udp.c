/* Sends 20 datagrams over loopback, 5 ms apart. With the argument `poll`, the receiver does not
 * block; it prints how many of its calls failed. */
#include "common.h"
#include <arpa/inet.h>

enum { DATAGRAMS = 20 };
static struct sockaddr_in address = {.sin_family = AF_INET};
static int receiver, flags;

TRACED int send_one(int sender) {
    return sendto(sender, "ping", 4, 0, (struct sockaddr *)&address, sizeof address);
}

TRACED int receive_one(void) {
    char bytes[16];
    return recvfrom(receiver, bytes, sizeof bytes, flags, NULL, NULL);
}

static void *work(void *is_sender) {
    int sender = socket(AF_INET, SOCK_DGRAM, 0), failures = 0;
    name_thread(is_sender ? "sender" : "receiver", 0);
    for (int done = 0; done < DATAGRAMS;) {
        if (is_sender || flags)
            usleep(is_sender ? 5000 : 1000);
        if ((is_sender ? send_one(sender) : receive_one()) == 4)
            done++;
        else
            failures++;
    }
    if (!is_sender)
        printf("%d\n", failures);
    return NULL;
}

int main(int count, char **arguments) {
    socklen_t length = sizeof address;
    flags = count > 1 && !strcmp(arguments[1], "poll") ? MSG_DONTWAIT : 0;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    receiver = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(receiver, (struct sockaddr *)&address, length) != 0)
        return 1;
    getsockname(receiver, (struct sockaddr *)&address, &length);
    hold();
    run_threads(2, work);
    return 0;
}

/* Receives 20 datagrams from its own child. It has no function of its own to trace. */
#include "common.h"
#include <arpa/inet.h>
#include <sys/wait.h>

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int server = socket(AF_INET, SOCK_DGRAM, 0);
    char bytes[16];
    if (bind(server, (struct sockaddr *)&address, length) != 0)
        return 1;
    getsockname(server, (struct sockaddr *)&address, &length);
    hold();
    int is_client = fork() == 0;
    for (int round = 0; round < 20; round++) {
        if (is_client)
            sendto(server, "ping", 4, 0, (struct sockaddr *)&address, length);
        else
            recvfrom(server, bytes, sizeof bytes, 0, NULL, NULL);
    }
    wait(NULL);
    return 0;
}

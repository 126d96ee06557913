/* Stands in for an HTTP server on another host: raw_upstream IPV4_ADDRESS PORT
 *
 * It speaks just enough TCP through a raw socket, so its replies arrive although no process has written to a TCP
 * socket. Each takes 30 ms. The address must be on the loopback device. It creates the file `ready` once it listens. */
#include "common.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#define PAUSE_US 30000
#define REPLY "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

/* A segment, after the pseudo-header that its checksum covers. */
struct segment {
    uint32_t source, destination;
    uint16_t protocol, length;
    struct tcphdr tcp;
    char data[64];
};

static uint16_t checksum(const struct segment *segment) {
    uint16_t words[sizeof *segment / 2];
    memcpy(words, segment, sizeof words);
    uint32_t sum = 0;
    for (size_t index = 0; index < sizeof words / 2; index++)
        sum += words[index];
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return ~sum;
}

/* Answers a segment that has used up `taken` sequence numbers. */
static void respond(int raw, const struct iphdr *ip, const struct tcphdr *tcp, int taken, int flags, const char *data) {
    size_t length = sizeof *tcp + strlen(data);
    struct segment segment = {ip->daddr, ip->saddr, htons(IPPROTO_TCP), htons(length), .data = ""};
    segment.tcp.th_sport = tcp->th_dport;
    segment.tcp.th_dport = tcp->th_sport;
    segment.tcp.th_seq = tcp->syn ? (uint32_t)random() : tcp->th_ack;
    segment.tcp.th_ack = htonl(ntohl(tcp->th_seq) + taken);
    segment.tcp.th_off = sizeof *tcp / 4;
    segment.tcp.th_flags = flags | TH_ACK;
    segment.tcp.th_win = htons(UINT16_MAX);
    strcpy(segment.data, data);
    segment.tcp.th_sum = checksum(&segment);
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_addr = {ip->saddr}};
    sendto(raw, &segment.tcp, length, 0, (struct sockaddr *)&peer, sizeof peer);
}

/* The kernel resets connections to a port that nobody listens on. This listener drops all that it gets. */
static void silence_kernel(const struct sockaddr_in *address) {
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {1, &drop};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) != 0 ||
        bind(fd, (const struct sockaddr *)address, sizeof *address) != 0 || listen(fd, 1) != 0)
        abort();
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[2])), .sin_addr = {inet_addr(argv[1])}};
    silence_kernel(&own);
    int raw = socket(AF_INET, SOCK_RAW, IPPROTO_TCP);
    if (bind(raw, (struct sockaddr *)&own, sizeof own) != 0)
        abort();
    create_file("ready");

    /* A client sends its request again if the reply is late, and must not get a second one. */
    uint32_t answered_sequence = 0;
    for (;;) {
        struct {
            struct iphdr ip;
            struct tcphdr tcp;
            char rest[1024];
        } packet;
        ssize_t length = recv(raw, &packet, sizeof packet, 0);
        if (length < 0 || packet.tcp.th_dport != own.sin_port)
            continue;
        int data_bytes = length - sizeof packet.ip - packet.tcp.th_off * 4;
        if (packet.tcp.syn) {
            respond(raw, &packet.ip, &packet.tcp, 1, TH_SYN, "");
        } else if (packet.tcp.fin) {
            respond(raw, &packet.ip, &packet.tcp, 1, TH_RST, "");
        } else if (data_bytes > 0 && packet.tcp.th_seq != answered_sequence) {
            answered_sequence = packet.tcp.th_seq;
            usleep(PAUSE_US);
            respond(raw, &packet.ip, &packet.tcp, data_bytes, TH_PUSH, REPLY);
        }
    }
}

/* Serves through io_uring with raw system calls, one operation at a time. It needs Linux 5.6. */
#include "server.h"

#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "../load_client/connection.h"

struct ring {
    int fd;
    struct io_uring_params layout;
    /* Both queues are in this one mapping. */
    char *queues;
    struct io_uring_sqe *submission;
};

static void *map(int fd, off_t part) {
    void *address = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, part);
    if (address == MAP_FAILED)
        fail("cannot map the ring: %s", strerror(errno));
    return address;
}

static unsigned *field(const struct ring *ring, unsigned offset) {
    return (unsigned *)(ring->queues + offset);
}

/* Submits an operation, waits for it, and returns its result. The queue's only place always names entry 0. */
static int perform(struct ring *ring, int opcode, int fd, const void *buffer, unsigned length) {
    *ring->submission = (struct io_uring_sqe){.opcode = opcode, .fd = fd, .addr = (long)buffer, .len = length};
    __atomic_fetch_add(field(ring, ring->layout.sq_off.tail), 1, __ATOMIC_RELEASE);
    unsigned *head = field(ring, ring->layout.cq_off.head), *tail = field(ring, ring->layout.cq_off.tail);
    while (__atomic_load_n(tail, __ATOMIC_ACQUIRE) == *head)
        syscall(SYS_io_uring_enter, ring->fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0);
    struct io_uring_cqe *completions = (struct io_uring_cqe *)(ring->queues + ring->layout.cq_off.cqes);
    int result = completions[*head % ring->layout.cq_entries].res;
    __atomic_fetch_add(head, 1, __ATOMIC_RELEASE);
    return result;
}

void serve_with_io_uring(int listener) {
    struct ring ring = {0};
    ring.fd = syscall(SYS_io_uring_setup, 1, &ring.layout);
    if (ring.fd < 0)
        fail("io_uring_setup: %s", strerror(errno));
    ring.queues = map(ring.fd, IORING_OFF_SQ_RING);
    ring.submission = map(ring.fd, IORING_OFF_SQES);
    create_file("ready");

    const char *reply = REPLY_HEAD REPLY_BODY;
    for (;;) {
        int fd = perform(&ring, IORING_OP_ACCEPT, listener, NULL, 0);
        char request[1024];
        while (perform(&ring, IORING_OP_RECV, fd, request, sizeof request) > 0)
            perform(&ring, IORING_OP_SEND, fd, reply, strlen(reply));
        close(fd);
    }
}

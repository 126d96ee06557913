/* Reads the file that it is given from the disk, in one request out of ten: disk aio|uring|sendfile FILE */
#include "common.h"
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum { BYTES = 4096 };
static char buffer[BYTES] __attribute__((aligned(BYTES)));

static void require(int holds, const char *what) {
    if (!holds)
        perror(what), exit(1);
}

TRACED void read_by_aio(int file) {
    static aio_context_t context;
    require(context || syscall(SYS_io_setup, 1, &context) == 0, "io_setup");
    struct iocb request = {.aio_fildes = file, .aio_buf = (long)buffer, .aio_nbytes = BYTES}, *all = &request;
    struct io_event event;
    require(syscall(SYS_io_submit, context, 1, &all) == 1, "io_submit");
    require(syscall(SYS_io_pgetevents, context, 1, 1, &event, NULL, NULL) == 1, "io_pgetevents");
}

TRACED void read_by_uring(int file) {
    static struct io_uring_params ring_is;
    static int ring;
    static char *queues;
    static struct io_uring_sqe *request;
    if (!ring) {
        require((ring = syscall(SYS_io_uring_setup, 1, &ring_is)) > 0, "io_uring_setup");
        queues = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
        request = mmap(NULL, sizeof *request, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    }
    *request = (struct io_uring_sqe){.opcode = IORING_OP_READ, .fd = file, .addr = (long)buffer, .len = BYTES};
    __atomic_fetch_add((unsigned *)(queues + ring_is.sq_off.tail), 1, __ATOMIC_RELEASE);
    require(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1, "io_uring_enter");
    __atomic_fetch_add((unsigned *)(queues + ring_is.cq_off.head), 1, __ATOMIC_RELEASE);
}

TRACED void send_file(int file) {
    int ends[2];
    off_t start = 0;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    require(sendfile(ends[0], file, &start, BYTES) == BYTES, "sendfile");
    close(ends[0]), close(ends[1]);
}

TRACED void handle(void (*fetch)(int), int file, int number) {
    burn_us(300);
    if (number % 10 == 0)
        fetch(file);
    NO_TAIL_CALL();
}

int main(int count, char **words) {
    require(count == 3, "the arguments");
    void (*fetch)(int) = words[1][0] == 'a' ? read_by_aio : words[1][0] == 'u' ? read_by_uring : send_file;
    int file = open(words[2], O_RDONLY | (fetch == send_file ? 0 : O_DIRECT));
    require(file >= 0, words[2]);
    create_file("ready");
    for (int number = 0;; number++) {
        handle(fetch, file, number);
        usleep(2000);
    }
}

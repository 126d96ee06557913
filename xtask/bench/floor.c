/* Runs a command under empty eBPF programs: the least that any eBPF tracer can cost.
 *   floor OFFSET COMMAND...     a uprobe and a uretprobe in the command's file, as multi links
 *   floor syscalls COMMAND...   the two system-call tracepoints
 *   floor sockets COMMAND...    the tracepoints at which datool counts requests
 *   floor switches COMMAND...   the scheduler's two tracepoints */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Newer than Debian 12's headers. */
enum { UPROBE_MULTI = 48 };
struct multi_link {
    uint32_t program, target, attach_type, flags;
    uint64_t path, offsets, counters, cookies;
    uint32_t count, is_return, pid, padding;
};

static int bpf(int command, void *attributes, size_t size) {
    int result = syscall(SYS_bpf, command, attributes, size);
    if (result < 0)
        perror("floor: bpf"), exit(1);
    return result;
}

static int load_empty(int type, int attach_type) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr load;
    load.prog_type = type, load.expected_attach_type = attach_type;
    load.insns = (uintptr_t)code, load.insn_cnt = 2, load.license = (uintptr_t) "GPL";
    return bpf(BPF_PROG_LOAD, &load, sizeof load);
}

/* The names end with NULL. */
static void attach_tracepoints(const char **names) {
    for (; *names; names++) {
        static union bpf_attr open;
        open.raw_tracepoint.name = (uintptr_t)*names;
        open.raw_tracepoint.prog_fd = load_empty(BPF_PROG_TYPE_RAW_TRACEPOINT, 0);
        bpf(BPF_RAW_TRACEPOINT_OPEN, &open, sizeof open);
    }
}

static void attach_uprobes(const char *path, uint64_t offset, pid_t pid) {
    for (int is_return = 0; is_return < 2; is_return++) {
        struct multi_link link = {
            .program = load_empty(BPF_PROG_TYPE_KPROBE, UPROBE_MULTI), .attach_type = UPROBE_MULTI,
            .path = (uintptr_t)path, .offsets = (uintptr_t)&offset, .count = 1,
            .is_return = is_return, .pid = pid};
        bpf(BPF_LINK_CREATE, &link, sizeof link);
    }
}

int main(int count, char **word) {
    int go[2], status;
    if (count < 3 || pipe(go))
        return 2;
    pid_t child = fork();
    if (child == 0)
        return close(go[1]), read(go[0], &status, 1) == 1 ? execv(word[2], word + 2) : 1;
    if (!strcmp(word[1], "syscalls"))
        attach_tracepoints((const char *[]){"sys_enter", "sys_exit", NULL});
    else if (!strcmp(word[1], "switches"))
        attach_tracepoints((const char *[]){"sched_switch", "sched_waking", NULL});
    else if (!strcmp(word[1], "sockets"))
        attach_tracepoints((const char *[]){"sk_data_ready", "sock_recv_length", "sock_send_length",
                                            "inet_sock_set_state", "tcp_probe", NULL});
    else
        attach_uprobes(word[2], strtoull(word[1], NULL, 16), child);
    return write(go[1], "", 1) != 1 || wait(&status) < 0 || status != 0;
}

/* `with_caps MASK PROGRAM...` runs it as user 12345, with the capabilities in this hexadecimal mask. */
#include "common.h"
#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

int main(int count, char **arguments) {
    if (count < 3 || prctl(PR_SET_KEEPCAPS, 1) != 0)
        return 125;
    unsigned long mask = strtoul(arguments[1], NULL, 16);
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct halves[] = {{mask, mask, mask}, {mask >> 32, mask >> 32, mask >> 32}};
    if (setgroups(0, NULL) != 0 || setgid(12345) != 0 || setuid(12345) != 0 ||
        syscall(SYS_capset, &header, halves) != 0)
        return 125;
    for (int capability = 0; capability < 64; capability++)
        if (mask >> capability & 1 && prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0) != 0)
            return 125;
    return execvp(arguments[2], arguments + 2);
}

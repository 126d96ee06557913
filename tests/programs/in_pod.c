/* in_pod CGROUP COMMAND...: runs the command in that cgroup, and shows it nothing above. */
#include "common.h"
#include <sys/mount.h>

int main(int count, char **words) {
    char path[4096];
    snprintf(path, sizeof path, "%s/cgroup.procs", words[1]);
    if (count < 3 || write(open(path, O_WRONLY | O_CLOEXEC), "0", 1) != 1 || unshare(CLONE_NEWCGROUP | CLONE_NEWNS) != 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 || umount2("/sys/fs/cgroup", MNT_DETACH) != 0 ||
        mount("cgroup2", "/sys/fs/cgroup", "cgroup2", 0, NULL) != 0)
        return perror("in_pod"), 1;
    execvp(words[2], words + 2);
    return 1;
}

/* `as_user PROGRAM...` runs it as user and group 12345, which own nothing. */
#include "common.h"
#include <grp.h>

int main(int count, char **arguments) {
    if (count < 2 || setgroups(0, NULL) != 0 || setgid(12345) != 0 || setuid(12345) != 0)
        return 125;
    return execvp(arguments[1], arguments + 1);
}

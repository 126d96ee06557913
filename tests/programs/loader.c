/* Loads the library argv[1] late, and calls its `original` 10 times once the file `resume` exists. */
#include "common.h"
#include <dlfcn.h>

int main(int count, char **arguments) {
    hold();
    void *library = count > 1 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    if (!library)
        return 1;
    int (*original)(int) = (int (*)(int))dlsym(library, "original");
    await_file("resume");
    for (int round = 0; round < 10; round++)
        original(round);
    return 0;
}

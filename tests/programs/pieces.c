/* `walk` is split in two and recurses through its second half, over 63 nodes. `dispatch` reaches
 * its cold piece only through a jump table. `inner` leaves by `setcontext`, back into `outer`. */
#include "common.h"
#include <ucontext.h>

struct node {
    struct node *left, *right;
    int value;
};

static volatile int state;

static void walk(struct node *node) {
    if (__builtin_expect(!node, 1))
        return;
    if (node->value < 0)
        printf("%p\n", (void *)node), printf("%p\n", (void *)node->left), puts("negative");
    walk(node->left);
    walk(node->right);
    node->value = rand() ^ rand() ^ rand() ^ rand();
}

static void (*volatile walk_from)(struct node *) = walk;

TRACED struct node *plant(int depth) {
    struct node *node = depth ? calloc(1, sizeof *node) : NULL;
    if (node)
        node->left = plant(depth - 1), node->right = plant(depth - 1);
    return node;
}

__attribute__((cold)) TRACED int rare(int kind) { return usleep(2000) + kind; }

TRACED int dispatch(int kind) {
    switch (kind) {
    case 0: return state = 1, 4;
    case 1: return state += 2, 7;
    case 2: return state *= 3, 9;
    case 3: return rare(kind) + state;
    case 4: return state ^= 5, 1;
    case 5: return state -= 9, 3;
    default: return state |= 64, 11;
    }
}

static ucontext_t context;

TRACED void inner(void) {
    state = 1;
    setcontext(&context);
    state = 2;
}

TRACED void outer(void) {
    getcontext(&context);
    if (state == 0)
        inner();
    NO_TAIL_CALL();
}

int main(void) {
    walk_from(plant(6));
    if (state)
        walk(plant(1)), walk(plant(2));
    for (int round = 0; round < 3; round++)
        dispatch(3);
    outer();
    return 0;
}

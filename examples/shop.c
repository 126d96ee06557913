/* A toy shop for the manual's examples. Four workers handle orders; one charge in twenty is slow,
 * and one cart in eight is out of stock. The argument is the number of orders for each worker. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TRACED __attribute__((noipa))

enum { WORKERS = 4 };
static int orders_each = 200;

static void compute(int rounds) {
    for (volatile int round = 0; round < rounds; round++) {
    }
}

TRACED int check_stock(int order) {
    compute(10000);
    return order % 8 == 0 ? -1 : 0;
}

TRACED int price_cart(int order) {
    compute(40000 + order % 5 * 20000);
    return 100 + order;
}

TRACED int charge_card(int order, int cents) {
    usleep(order % 20 == 1 ? 12000 : 500);
    return cents;
}

TRACED int handle_order(int order) {
    if (check_stock(order) < 0)
        return -1;
    return charge_card(order, price_cart(order));
}

static void *work(void *number) {
    char name[16];
    snprintf(name, sizeof name, "worker-%ld", (long)number);
    pthread_setname_np(pthread_self(), name);
    for (int order = 0; order < orders_each; order++)
        handle_order(order);
    return NULL;
}

int main(int count, char **words) {
    pthread_t workers[WORKERS];
    if (count > 1)
        orders_each = atoi(words[1]);
    for (long number = 0; number < WORKERS; number++)
        pthread_create(&workers[number], NULL, work, (void *)number);
    for (int number = 0; number < WORKERS; number++)
        pthread_join(workers[number], NULL);
    return 0;
}

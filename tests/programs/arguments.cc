// Calls each function once, with arguments that the tests know.
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#define KEPT __attribute__((noinline, weak))

volatile long sink;

namespace shop {
struct Named { std::string name; };
struct Owner {
    long id;
    ~Owner() { sink = id; }
};
struct Guard {
    long id;
    Guard(long id) : id(id) {}
    Guard(const Guard &) = delete;
};
struct Cart : Named {
    int items;
    std::string add(const std::string &item, int count);
};

KEPT std::string Cart::add(const std::string &item, int count) { return item + char('0' + count + items); }

KEPT Guard guard(long id) { return Guard(id); }

KEPT void pay(Owner owner, std::string card, std::string_view note, const int &cents, long last) {
    sink = owner.id + card.size() + note.size() + note[0] + cents + last;
}
}

int main() {
    char note[] = "a gift, and more";
    shop::Cart cart{{"weekly"}, 3};
    cart.add("a name that is too long to be inside its string", 2);
    sink = shop::guard(5).id;
    shop::pay({77}, "visa", {note, 6}, 995, -1);
    return puts("done") < 0;
}

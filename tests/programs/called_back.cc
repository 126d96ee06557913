// The library of `called_back`.
extern "C" int throw_now() { throw 5; }

extern "C" int catch_around(int (*callback)()) {
    try {
        return callback();
    } catch (int thrown) {
        return thrown;
    }
}

import java.lang.reflect.Proxy;
import java.util.function.LongSupplier;

/** Loads and runs ever new classes, each of which the collector can then unload. */
public final class Churn {
    private static volatile long sink;

    private static long compute() {
        for (int step = 0; step < 100_000; step++) {
            sink += step;
        }
        return sink;
    }

    public static void main(String[] arguments) {
        Class<?>[] types = {LongSupplier.class};
        while (true) {
            Object made = Proxy.newProxyInstance(new ClassLoader() {}, types, (self, method, words) -> compute());
            ((LongSupplier) made).getAsLong();
        }
    }
}

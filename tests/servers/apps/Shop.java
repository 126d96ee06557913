import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.net.InetSocketAddress;
import java.util.Arrays;
import java.util.LinkedList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.LongSupplier;

/** A server with a pool of threads, on the port that its argument names. */
public final class Shop {
    private static final int[] PRICES = new Random(1).ints(400_000).toArray();
    private static final int[] INDEX = new int[PRICES.length];
    private static final AtomicReferenceArray<List<Long>> SESSIONS = new AtomicReferenceArray<>(300);
    private static final ReentrantLock STOCK = new ReentrantLock();

    private static synchronized long lookUp() {
        return Arrays.binarySearch(INDEX, ThreadLocalRandom.current().nextInt());
    }

    /** Holds the lock that every look-up needs. */
    private static synchronized long reindex() {
        System.arraycopy(PRICES, 0, INDEX, 0, PRICES.length);
        Arrays.sort(INDEX);
        return INDEX[0];
    }

    /** Sessions are many small objects that live for a while, so each collection has much to copy. */
    private static long openSession() {
        List<Long> history = new LinkedList<>();
        for (long item = 0; item < 3000; item++) {
            history.add(item);
        }
        SESSIONS.set(ThreadLocalRandom.current().nextInt(SESSIONS.length()), history);
        return history.size();
    }

    /** Does a log-normal amount of work. */
    private static long varied() {
        long steps = Math.round(300_000 * Math.exp(0.5 * ThreadLocalRandom.current().nextGaussian()));
        long hash = 0;
        for (long step = 0; step < steps; step++) {
            hash = (hash ^ (hash >>> 7)) * 31 + step;
        }
        return hash;
    }

    private static long export() {
        long hash = 0;
        for (long step = 0; step < 20_000_000; step++) hash = (hash ^ (hash >>> 7)) * 31 + step;
        return hash;
    }

    private static long readStock() {
        STOCK.lock();
        STOCK.unlock();
        return 0;
    }

    /** Holds the lock while it waits, as for a supplier's reply. */
    private static long restock() {
        STOCK.lock();
        LockSupport.parkNanos(40_000_000);
        STOCK.unlock();
        return 0;
    }

    /** Such a dump stops all threads, for as long as it takes to walk their stacks. */
    private static void keepDumpingThreads() {
        for (int thread = 0; thread < 200; thread++) {
            new Thread(() -> descend(1000)).start();
        }
        Runnable dump = () -> ManagementFactory.getThreadMXBean().dumpAllThreads(false, false, 1000);
        Executors.newScheduledThreadPool(1).scheduleWithFixedDelay(dump, 1, 700, TimeUnit.MILLISECONDS);
    }

    private static void descend(int levels) {
        if (levels > 0) descend(levels - 1);
        while (true) LockSupport.park();
    }

    private static void route(HttpServer server, String path, LongSupplier handler) {
        server.createContext(path, exchange -> {
            byte[] body = Long.toString(handler.getAsLong()).getBytes();
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
    }

    public static void main(String[] arguments) throws IOException {
        // The head and the body are two writes, and Nagle's algorithm would hold the second for 40 ms.
        System.setProperty("sun.net.httpserver.nodelay", "true");
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
        route(server, "/", Shop::lookUp);
        route(server, "/reindex", Shop::reindex);
        route(server, "/session", Shop::openSession);
        route(server, "/varied", Shop::varied);
        route(server, "/export", Shop::export);
        route(server, "/stock", Shop::readStock);
        route(server, "/restock", Shop::restock);
        if (Boolean.getBoolean("dumps")) keepDumpingThreads();
        server.setExecutor(Executors.newFixedThreadPool(16));
        server.start();
    }
}

import java.io.File;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.ReentrantLock;

/** Runs, sleeps and waits for locks at known places. */
public final class Known {
    private static final Object MONITOR = new Object();
    private static final ReentrantLock LOCK = new ReentrantLock();
    private static volatile long sink;

    /** The compilers inline it. */
    private static void compute(long steps) {
        for (long step = 0; step < steps; step++) sink = sink * 31 + step; // spins
    }

    private static void repeat(long millis) {
        long end = System.nanoTime() + millis * 1_000_000;
        while (System.nanoTime() < end) {
            compute(2000); // calls
        }
    }

    private static void doze(long millis) throws InterruptedException {
        Thread.sleep(millis); // sleeps
    }

    private static void wantMonitor() {
        synchronized (MONITOR) { sink++; } // enters
    }

    private static void wantLock() {
        LOCK.lock(); // locks
        LOCK.unlock();
    }

    private static void holdMonitor(ExecutorService pool) {
        synchronized (MONITOR) {
            pool.execute(Known::wantMonitor);
            repeat(1000);
        }
    }

    private static void holdLock(ExecutorService pool) throws InterruptedException {
        LOCK.lock();
        pool.execute(Known::wantLock);
        doze(200);
        LOCK.unlock();
    }

    public static void main(String[] arguments) throws Exception {
        ExecutorService pool = Executors.newSingleThreadExecutor(task -> new Thread(task, "a-worker-with-a-long-name"));
        pool.execute(() -> {});
        new File("ready").createNewFile();
        while (!new File("go").exists()) {
            Thread.sleep(10);
        }
        holdMonitor(pool);
        holdLock(pool);
        for (int task = 0; task < 20; task++) {
            Thread.sleep(30);
            pool.execute(() -> {});
        }
        new File("done").createNewFile();
    }
}

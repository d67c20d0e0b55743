package pipeline.ml;

import com.sun.jna.Pointer;
import java.nio.charset.Charset;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.Consumer;
import java.util.function.Function;

/**
 * A click model that {@code pipeline} trained. Any number of threads may call any method at once.
 *
 * <p>A bad record or a damaged model is a {@link PipelineException}, and the model stays usable.
 * After {@link #close}, a call is an {@link IllegalStateException}.
 */
public final class Model implements AutoCloseable {
    /** Each call into the library holds the read lock, and close takes the write lock. */
    private final ReadWriteLock inUse = new ReentrantReadWriteLock();

    /** The library lets only one thread refresh a model. */
    private final Object refreshing = new Object();

    /** A call takes one of these, or opens another, and then puts it back. */
    private final Deque<Scorer> idleScorers = new ConcurrentLinkedDeque<>();

    private final AtomicBoolean isFollowing = new AtomicBoolean();
    private final CountDownLatch closed = new CountDownLatch(1);
    private final Pointer model;

    private Model(Pointer model) {
        this.model = model;
    }

    /**
     * Loads the newest version in a job's output folder, its model/ or published/, or a checkpoint.
     */
    public static Model open(Path folder) {
        String path = folder.toFile().getAbsolutePath() + "\0";
        Charset ofFileNames = Charset.forName(System.getProperty("sun.jnu.encoding", "UTF-8"));
        LibPipeline.load();
        Pointer model = LibPipeline.pipeline_model_open(path.getBytes(ofFileNames));
        if (model == null) {
            throw LibPipeline.lastError();
        }
        return new Model(model);
    }

    /** Scores records in any text format that {@code pipeline predict} reads. */
    public Scores score(String text) {
        return score(Utf8.encode(text));
    }

    /** As {@link #score(String)}, for text that is UTF-8 already. */
    public Scores score(byte[] text) {
        return withScorer(scorer -> scorer.score(text));
    }

    /** Scores maps from a field's name to its value, as the JSON objects that they stand for. */
    public Scores score(List<? extends Map<String, ?>> records) {
        return score(Requests.ofRecords(records));
    }

    /** Scores each candidate together with the context, and returns the {@code top} best. */
    public Ranking rank(
            Map<String, ?> context, List<? extends Map<String, ?>> candidates, int top) {
        return rank(Requests.ofRanking(context, candidates, top));
    }

    /** Ranks the JSON that {@code POST /rank} takes. */
    public Ranking rank(String json) {
        return rank(Utf8.encode(json));
    }

    /** As {@link #rank(String)}, for JSON that is UTF-8 already. */
    public Ranking rank(byte[] json) {
        return withScorer(scorer -> scorer.rank(json));
    }

    /**
     * Loads what the job has published or saved since. After a failure, the last good version stays
     * in use.
     */
    public void refresh() {
        if (!refreshUnlessClosed()) {
            throw closedError();
        }
    }

    /**
     * Starts a daemon thread that refreshes the model at this interval, until the model is closed.
     * The thread gives each failure to {@code onFailure}, and tries again.
     *
     * @throws IllegalStateException if the model follows its job already
     */
    public void follow(Duration interval, Consumer<? super PipelineException> onFailure) {
        Objects.requireNonNull(onFailure, "onFailure");
        long pause = interval.toNanos();
        if (pause <= 0) {
            throw new IllegalArgumentException("the interval must be positive, not " + interval);
        }
        if (isClosed()) {
            throw closedError();
        }
        if (isFollowing.getAndSet(true)) {
            throw new IllegalStateException("the model follows its job already");
        }
        Thread thread = new Thread(() -> keepRefreshing(pause, onFailure), "pipeline-follow");
        thread.setDaemon(true);
        thread.start();
    }

    /** Waits for the calls in progress, and frees the model. Closing it again does nothing. */
    @Override
    public void close() {
        inUse.writeLock().lock();
        try {
            if (isClosed()) {
                return;
            }
            closed.countDown();
            idleScorers.forEach(Scorer::close);
            idleScorers.clear();
            LibPipeline.pipeline_model_close(model);
        } finally {
            inUse.writeLock().unlock();
        }
    }

    private boolean isClosed() {
        return closed.getCount() == 0;
    }

    private static IllegalStateException closedError() {
        return new IllegalStateException("the model is closed");
    }

    private <T> T withScorer(Function<Scorer, T> call) {
        inUse.readLock().lock();
        try {
            if (isClosed()) {
                throw closedError();
            }
            Scorer scorer = idleScorers.pollFirst();
            if (scorer == null) {
                scorer = new Scorer(model);
            }
            try {
                return call.apply(scorer);
            } finally {
                idleScorers.addFirst(scorer);
            }
        } finally {
            inUse.readLock().unlock();
        }
    }

    private boolean refreshUnlessClosed() {
        synchronized (refreshing) {
            inUse.readLock().lock();
            try {
                if (isClosed()) {
                    return false;
                }
                if (LibPipeline.pipeline_model_refresh(model) < 0) {
                    throw LibPipeline.lastError();
                }
                return true;
            } finally {
                inUse.readLock().unlock();
            }
        }
    }

    private void keepRefreshing(long pause, Consumer<? super PipelineException> onFailure) {
        try {
            while (!closed.await(pause, TimeUnit.NANOSECONDS)) {
                try {
                    refreshUnlessClosed();
                } catch (PipelineException failure) {
                    report(failure, onFailure);
                }
            }
        } catch (InterruptedException stopped) {
            isFollowing.set(false);
        }
    }

    /**
     * No lock is held here, so the handler may close the model. If it throws, following goes on.
     */
    private static void report(
            PipelineException failure, Consumer<? super PipelineException> onFailure) {
        try {
            onFailure.accept(failure);
        } catch (RuntimeException thrown) {
            Thread thread = Thread.currentThread();
            thread.getUncaughtExceptionHandler().uncaughtException(thread, thrown);
        }
    }
}

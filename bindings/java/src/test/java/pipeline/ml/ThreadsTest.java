package pipeline.ml;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Many threads score while versions arrive, and while the model is closed. */
class ThreadsTest {
    private static final int THREADS = 6;
    private static final Duration OFTEN = Duration.ofMillis(1);
    private static final ExecutorService POOL = Executors.newCachedThreadPool();
    private static final Map<Long, float[]> PREDICTED = new HashMap<>();
    private static final List<Path> VERSIONS = new ArrayList<>();
    private static String request;

    @TempDir Path published;

    /** A base with two deltas, and then the same with 8-bit rows from a restart. */
    @BeforeAll
    static void publish(@TempDir Path folder) throws Exception {
        Job job = new Job(folder);
        request = job.clicks(50, 9);
        for (String precision : List.of("fp32", "int8")) {
            int first = job.published().size();
            String[] settings = {
                "data.train=synth:1G,ids=200",
                "publish.every=50ms",
                "publish.keep=99",
                "publish.precision=" + precision
            };
            Process trainer = job.start(job.training(Job.CRITEO, settings));
            try {
                Job.await(() -> job.published().size() >= first + 3 || !trainer.isAlive());
            } finally {
                trainer.destroy();
            }
            assertEquals(143, trainer.waitFor());
            VERSIONS.addAll(job.published().subList(first, first + 3));
        }
        Path chain = Files.createDirectory(folder.resolve("chain"));
        for (Path version : VERSIONS) {
            add(version, chain);
            PREDICTED.put(Job.versionOf(version), job.predict(chain, request));
        }
    }

    @AfterAll
    static void stopPool() {
        POOL.shutdownNow();
    }

    /** Makes the version appear at once, as a job does. */
    private static void add(Path version, Path chain) throws Exception {
        Path draft = Files.createDirectory(chain.resolve(".draft"));
        for (String name : List.of("model.json", "model.safetensors", "checksums.json")) {
            Files.copy(version.resolve(name), draft.resolve(name));
        }
        Files.move(draft, chain.resolve(version.getFileName()));
    }

    private static long scoreAndCheck(Model model) {
        Scores scores = model.score(request);
        assertArrayEquals(PREDICTED.get(scores.version()), scores.toArray());
        return scores.version();
    }

    /** Repeats the call on a thread, until the model is closed. */
    private static Future<?> untilClosed(Runnable call) {
        return POOL.submit(
                () -> {
                    Exception closed =
                            assertThrows(
                                    IllegalStateException.class,
                                    () -> {
                                        while (true) {
                                            call.run();
                                        }
                                    });
                    assertEquals("the model is closed", closed.getMessage());
                });
    }

    private static boolean isAnyFollowing() {
        Set<Thread> threads = Thread.getAllStackTraces().keySet();
        return threads.stream().anyMatch(thread -> thread.getName().equals("pipeline-follow"));
    }

    @Test
    void eachResultIsThatOfItsVersionWhileTheModelFollowsItsJob() throws Exception {
        add(VERSIONS.get(0), published);
        Set<Long> seen = ConcurrentHashMap.newKeySet();
        BlockingQueue<PipelineException> failures = new LinkedBlockingQueue<>();
        List<Future<?>> scorers = new ArrayList<>();
        try (Model model = Model.open(published)) {
            model.follow(OFTEN, failures::add);
            assertThrows(IllegalStateException.class, () -> model.follow(OFTEN, failures::add));
            for (int i = 0; i < THREADS; i++) {
                scorers.add(untilClosed(() -> seen.add(scoreAndCheck(model))));
            }
            for (Path version : VERSIONS) {
                if (version != VERSIONS.get(0)) {
                    add(version, published);
                }
                long number = Job.versionOf(version);
                Job.await(() -> seen.contains(number) || scorers.stream().anyMatch(Future::isDone));
            }
        }
        for (Future<?> scorer : scorers) {
            scorer.get();
        }
        assertEquals(PREDICTED.keySet(), seen);
        assertEquals(List.of(), List.copyOf(failures));
        Job.await(() -> !isAnyFollowing());
    }

    @Test
    void aMissingDeltaIsReportedAndTheLastGoodVersionStays() throws Exception {
        add(VERSIONS.get(0), published);
        BlockingQueue<PipelineException> failures = new LinkedBlockingQueue<>();
        try (Model model = Model.open(published)) {
            add(VERSIONS.get(2), published);
            String message = assertThrows(PipelineException.class, model::refresh).getMessage();
            assertTrue(message.contains("does not follow from version"), message);
            model.follow(OFTEN, failures::add);
            assertEquals(message, failures.take().getMessage());
            assertEquals(Job.versionOf(VERSIONS.get(0)), scoreAndCheck(model));
            add(VERSIONS.get(1), published);
            Job.await(() -> scoreAndCheck(model) == Job.versionOf(VERSIONS.get(2)));
        }
    }

    @Test
    void theHandlerOfFailuresMayCloseTheModel() throws Exception {
        add(VERSIONS.get(0), published);
        Model model = Model.open(published);
        add(VERSIONS.get(2), published);
        model.follow(OFTEN, failure -> model.close());
        untilClosed(() -> scoreAndCheck(model)).get();
    }

    @Test
    void closingWaitsForTheCallsInProgressAndRefusesLaterOnes() throws Exception {
        add(VERSIONS.get(0), published);
        for (int round = 0; round < 25; round++) {
            Model model = Model.open(published);
            CountDownLatch scored = new CountDownLatch(4 * THREADS);
            List<Future<?>> calls = new ArrayList<>();
            for (int i = 0; i < THREADS; i++) {
                calls.add(
                        untilClosed(
                                () -> {
                                    scored.countDown();
                                    scoreAndCheck(model);
                                }));
            }
            calls.add(untilClosed(() -> model.rank(Map.of("I1", 1), List.of(Map.of("I2", 2)), 1)));
            calls.add(untilClosed(model::refresh));
            calls.add(untilClosed(model::refresh));
            scored.await();
            calls.add(POOL.submit(model::close));
            model.close();
            for (Future<?> call : calls) {
                call.get();
            }
            assertThrows(IllegalStateException.class, () -> model.follow(OFTEN, failure -> {}));
        }
    }
}

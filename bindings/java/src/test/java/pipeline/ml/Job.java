package pipeline.ml;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/** Runs the {@code pipeline} program in a folder. It trains the models, and is the oracle. */
record Job(Path folder) {
    static final String CRITEO = "click = label\nI1..I13 = number\nC1..C26 = category\n";

    record Output(String stdout, String stderr) {}

    Path write(String name, String content) throws IOException {
        Files.createDirectories(folder.resolve(name).getParent());
        return Files.writeString(folder.resolve(name), content);
    }

    Process start(List<String> arguments) throws IOException {
        List<String> command = new ArrayList<>(List.of(System.getProperty("pipeline.program")));
        command.addAll(arguments);
        ProcessBuilder builder = new ProcessBuilder(command).directory(folder.toFile());
        builder.environment().remove("MALLOC_PERTURB_");
        builder.redirectOutput(folder.resolve("stdout").toFile());
        return builder.redirectError(folder.resolve("stderr").toFile()).start();
    }

    Output run(boolean succeeds, List<String> arguments) throws Exception {
        int status = start(arguments).waitFor();
        String stderr = Files.readString(folder.resolve("stderr"));
        assertEquals(succeeds, status == 0, stderr);
        return new Output(Files.readString(folder.resolve("stdout")), stderr);
    }

    /** The arguments of a small job that writes to out/. */
    List<String> training(String fields, String... settings) throws IOException {
        String small =
                """
                [job]
                output = out
                device = cpu
                threads = 1
                [model]
                embedding_dim = 4
                hidden = 12,5
                [train]
                batch_size = 32
                [fields]
                """;
        Path config = write("job.conf", small + fields);
        return Stream.concat(Stream.of("-c", config.toString()), Stream.of(settings)).toList();
    }

    Path train(String fields, String... settings) throws Exception {
        run(true, training(fields, settings));
        return folder.resolve("out");
    }

    String clicks(int rows, int seed) throws Exception {
        List<String> flags = List.of("--rows", "" + rows, "--seed", "" + seed, "--ids", "200");
        return run(true, Stream.concat(Stream.of("synth"), flags.stream()).toList()).stdout;
    }

    /** The nine digits that {@code predict} prints give each float exactly. */
    float[] predict(Path model, String text) throws Exception {
        String printed = run(true, predicting(model, text)).stdout;
        String[] words = printed.strip().split("[\\s,]+");
        float[] scores = new float[words.length];
        for (int i = 0; i < words.length; i++) {
            scores[i] = Float.parseFloat(words[i]);
        }
        return scores;
    }

    List<String> predicting(Path model, String text) throws IOException {
        return List.of("predict", "" + model, "" + write("request", text), "job.device=cpu");
    }

    static long versionOf(Path published) {
        return Long.parseLong(published.getFileName().toString().split("_")[1]);
    }

    /** The bases and deltas in out/published, in order. */
    List<Path> published() {
        Path published = folder.resolve("out/published");
        if (!Files.exists(published)) {
            return List.of();
        }
        try (Stream<Path> all = Files.list(published)) {
            return all.filter(path -> path.getFileName().toString().contains("_"))
                    .sorted(Comparator.comparingLong(Job::versionOf))
                    .toList();
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    static void await(BooleanSupplier condition) {
        long deadline = System.nanoTime() + 120_000_000_000L;
        while (!condition.getAsBoolean()) {
            assertTrue(System.nanoTime() < deadline, "the condition was not met within 120 s");
            LockSupport.parkNanos(2_000_000);
        }
    }
}

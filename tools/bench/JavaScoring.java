import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import pipeline.ml.Model;
import pipeline.ml.Scores;

/**
 * JavaScoring MODEL LOG text|maps ROWS scores a log in Criteo's layout on every core, with ROWS
 * rows to a call. It prints the seconds and the CPU seconds of its last pass, and the sum of the
 * scores.
 */
public final class JavaScoring {
    private static final int WARM_UP_PASSES = 2;

    public static void main(String[] arguments) throws IOException {
        List<String> lines = Files.readAllLines(Path.of(arguments[1]));
        int rows = Integer.parseInt(arguments[3]);
        List<List<String>> calls = new ArrayList<>();
        for (int first = 0; first < lines.size(); first += rows) {
            calls.add(lines.subList(first, Math.min(first + rows, lines.size())));
        }
        try (Model model = Model.open(Path.of(arguments[0]))) {
            if (arguments[2].equals("text")) {
                measure(calls.stream().map(call -> String.join("\n", call)).toList(), model::score);
            } else {
                measure(calls.stream().map(JavaScoring::toMaps).toList(), model::score);
            }
        }
    }

    private static List<Map<String, Object>> toMaps(List<String> lines) {
        List<Map<String, Object>> records = new ArrayList<>();
        for (String line : lines) {
            String[] cells = line.split("\t");
            Map<String, Object> record = new LinkedHashMap<>();
            for (int i = 1; i < cells.length; i++) {
                if (cells[i].isEmpty()) {
                    continue;
                }
                if (i <= 13) {
                    record.put(("I" + i).intern(), Long.valueOf(cells[i]));
                } else {
                    record.put(("C" + (i - 13)).intern(), cells[i]);
                }
            }
            records.add(record);
        }
        return records;
    }

    private static <T> void measure(List<T> requests, Function<T, Scores> score) {
        var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        System.gc();
        for (int pass = 0; pass < WARM_UP_PASSES; pass++) {
            scoreAll(requests, score);
        }
        long start = System.nanoTime();
        long cpuStart = system.getProcessCpuTime();
        double sum = scoreAll(requests, score);
        double seconds = (System.nanoTime() - start) / 1e9;
        double cpuSeconds = (system.getProcessCpuTime() - cpuStart) / 1e9;
        System.out.println(seconds + " " + cpuSeconds + " " + sum);
    }

    private static <T> double scoreAll(List<T> requests, Function<T, Scores> score) {
        return requests.parallelStream().map(score).mapToDouble(JavaScoring::sumOf).sum();
    }

    private static double sumOf(Scores scores) {
        double sum = 0;
        for (int row = 0; row < scores.size(); row++) {
            sum += scores.get(row);
        }
        return sum;
    }
}

package pipeline.ml;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.DayOfWeek;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.FutureTask;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

/** Scores, rankings and errors, against what the program prints for the same model. */
class ScoringTest {
    private static final String FIELDS =
            """
            click = label
            buy = label
            at = time
            age = number
            user = category
            item = category
            tags = categories
            shop.city = category
            [features]
            hour = hour(at)
            """;
    private static final List<String> IDS = ids();
    private static Job job;
    private static Path output;
    private static Model model;

    /** Ids that a wrong encoding would confuse with one another, and then random ones. */
    private static List<String> ids() {
        List<String> ids = new ArrayList<>(List.of("a", "a\0", "a\0b", "a\0c", "?", "??", "7"));
        ids.addAll(List.of("\"", "a\"b", "a\\\"b", "a\\", "\\u0041", "A", "a\nb", "a\tb", "a\177"));
        ids.addAll(List.of("é", "e\u0301", "中文", "😀", "😁", "\uFFFD", "a\u2028b"));
        ids.add(Character.toString(Character.MAX_CODE_POINT));
        ids.addAll(List.of("MONDAY", "true", "18446744073709551617", new UUID(1, 2).toString()));
        Random random = new Random(1);
        for (int i = 0; i < 100; i++) {
            int[] points =
                    random.ints(6, 0, List.of(0x80, 0x800, 0x110000).get(i % 3))
                            .filter(point -> Character.getType(point) != Character.SURROGATE)
                            .toArray();
            ids.add("<" + new String(points, 0, points.length) + ">");
        }
        return ids;
    }

    /** Escapes every character, and so shares no choice with the binding's JSON. */
    private static String quoted(String text) {
        return text.chars()
                .mapToObj("\\u%04x"::formatted)
                .collect(Collectors.joining("", "\"", "\""));
    }

    @BeforeAll
    static void train(@TempDir Path folder) throws Exception {
        job = new Job(Files.createDirectory(folder.resolve("modèle 😀")));
        StringBuilder rows = new StringBuilder();
        for (int i = 0; i < 5 * IDS.size(); i++) {
            String id = quoted(IDS.get(i % IDS.size()));
            rows.append(
                    "{\"click\":%d,\"buy\":%d,\"at\":%d,"
                            .formatted(i % 2, i % 3 / 2, 1700000000 + 200 * i));
            rows.append("\"age\":%d,\"user\":%s,\"item\":%d,".formatted(i % 50, id, i % 40));
            rows.append("\"tags\":[%d,\"x\"],\"shop\":{\"city\":%s}}\n".formatted(i % 9, id));
        }
        output = job.train(FIELDS, "data.train=" + job.write("rows.jsonl", rows.toString()));
        model = Model.open(output);
    }

    @AfterAll
    static void close() {
        model.close();
    }

    private static String messageOf(Class<? extends Exception> type, Executable call) {
        return assertThrows(type, call).getMessage();
    }

    @Test
    void textScoresAsPredictDoes() throws Exception {
        String jsonl = Files.readString(job.folder().resolve("rows.jsonl"));
        String csv =
                "user,item,age,tags,shop.city,at\n😀,3,20,x,é,\n\"a\"\"b\",4,,,,\na\0b,5,1,,,\n";
        for (String text : List.of(jsonl, csv)) {
            float[] expected = job.predict(output, text);
            Scores scores = model.score(text);
            assertArrayEquals(expected, scores.toArray());
            assertArrayEquals(
                    expected, model.score(text.getBytes(StandardCharsets.UTF_8)).toArray());
            assertEquals(List.of(expected.length / 2, 2), List.of(scores.size(), scores.labels()));
            assertEquals(expected[4], scores.get(2));
            assertEquals(expected[5], scores.get(2, 1));
            assertEquals((5 * IDS.size() + 31) / 32, scores.version());
            assertThrows(IndexOutOfBoundsException.class, () -> scores.get(0, 2));
        }
    }

    @Test
    void anyUnicodeReachesItsOwnRow() throws Exception {
        String text =
                IDS.stream()
                        .map(id -> "{\"user\":" + quoted(id) + "}\n")
                        .collect(Collectors.joining());
        List<Map<String, String>> records = IDS.stream().map(id -> Map.of("user", id)).toList();
        Scores scores = model.score(records);
        assertArrayEquals(job.predict(output, text), scores.toArray());

        Scores unseen = model.score(List.of(Map.of("user", "unseen")));
        Set<List<Float>> distinct = new HashSet<>(Set.of(List.of(unseen.get(0), unseen.get(0, 1))));
        for (int row = 0; row < IDS.size(); row++) {
            assertTrue(distinct.add(List.of(scores.get(row), scores.get(row, 1))), IDS.get(row));
            Ranking inContext = model.rank(records.get(row), List.of(Map.of("age", Double.NaN)), 1);
            assertEquals(scores.get(row), inContext.score(0), 1e-6);
        }
        Ranking ranking = model.rank(Map.of(), records, IDS.size());
        for (int place = 0; place < IDS.size(); place++) {
            assertEquals(scores.get(ranking.index(place)), ranking.score(place), 1e-6);
        }
    }

    @Test
    void javaValuesScoreAsTheirJson() throws Exception {
        List<Map<String, ?>> records =
                List.of(
                        Map.of("user", 7, "age", 1.5f, "tags", List.of(1L, "x")),
                        Map.of(
                                "user",
                                7.0,
                                "age",
                                new BigDecimal("2E+1"),
                                "tags",
                                new int[] {1, 2}),
                        Map.of("user", DayOfWeek.MONDAY, "age", Double.NaN, "tags", Set.of()),
                        Map.of("user", true, "age", (short) 3, "shop", Map.of("city", 'é')),
                        Map.of("user", new UUID(1, 2), "at", Instant.ofEpochSecond(1700020000)),
                        Map.of("user", new BigInteger("18446744073709551617"), "age", 1e-7),
                        Map.of("user", new StringBuilder("中文"), "tags", new String[] {"x"}),
                        Collections.singletonMap("user", null));
        String text =
                """
                {"user": "7", "age": 1.5, "tags": [1, "x"]}
                {"user": "7", "age": 20, "tags": [1, 2]}
                {"user": "MONDAY"}
                {"user": "true", "age": 3, "shop.city": "é"}
                {"user": "00000000-0000-0001-0000-000000000002", "at": 1700020000}
                {"user": "18446744073709551617", "age": 0.0000001}
                {"user": "中文", "tags": ["x"]}
                {"user": null}
                """;
        assertArrayEquals(job.predict(output, text), model.score(records).toArray());
    }

    @Test
    void aWholeNumberOfAnyTypeHasNoExponent() {
        List<Number> numbers = List.of(12345678.0, 12345678f, new BigDecimal("1.2E+7"), -1e18, 0.5);
        byte[] json = Requests.ofRecords(List.of(Map.of("n", numbers)));
        String expected = "{\"n\":[12345678,12345678,12000000,-1000000000000000000,0.5]}\n";
        assertEquals(expected, new String(json, StandardCharsets.UTF_8));
    }

    @Test
    void anIntegerKeepsItsDigits() {
        LongStream powers = LongStream.iterate(1, power -> power * 10).limit(19);
        LongStream edges = LongStream.of(Long.MAX_VALUE, Long.MIN_VALUE);
        for (long value : LongStream.concat(powers, edges).toArray()) {
            byte[] json = Requests.ofRecords(List.of(Map.of("n", List.of(value, value - 1))));
            String expected = "{\"n\":[" + value + "," + (value - 1) + "]}\n";
            assertEquals(expected, new String(json, StandardCharsets.UTF_8));
        }
    }

    @Test
    void aRankingHasTheBestOfTheScoresThatPredictGives() throws Exception {
        List<Map<String, Integer>> candidates =
                IntStream.range(0, 40).mapToObj(item -> Map.of("item", item)).toList();
        String text =
                IntStream.range(0, 40)
                        .mapToObj("{\"user\":\"😀\",\"age\":30,\"item\":%d}\n"::formatted)
                        .collect(Collectors.joining());
        float[] expected = job.predict(output, text);
        double[] ascending =
                IntStream.range(0, 40).mapToDouble(i -> expected[2 * i]).sorted().toArray();
        Ranking best = model.rank(Map.of("user", "😀", "age", 30), candidates, 5);
        assertEquals(5, best.size());
        assertEquals(model.score(text).version(), best.version());
        for (int place = 0; place < 5; place++) {
            assertEquals(ascending[39 - place], best.score(place), 1e-6);
            assertEquals(expected[2 * best.index(place)], best.score(place), 1e-6);
            assertEquals(expected[2 * best.index(place) + 1], best.scores().get(place, 1), 1e-6);
        }
        String json = "{\"context\":{\"user\":\"😀\",\"age\":30},\"candidates\":[{\"item\":3}]}";
        assertEquals(expected[6], model.rank(json).score(0), 1e-6);
    }

    @Test
    void noCandidatesGiveNoResultsAndNoRecordsAnError() {
        assertEquals(0, model.rank(Map.of("user", "a"), List.of(), 3).size());
        String message = messageOf(PipelineException.class, () -> model.score(List.of()));
        assertEquals("the request holds no records", message);
    }

    @Test
    void aBadRecordHasTheMessageOfTheProgram() throws Exception {
        String text = "{\"age\":1}\n{\"age\":\"très 😀\"}\n";
        Scores before = model.score("{\"age\":1}");
        String cause = "field age: \"très 😀\" is not a number";
        assertTrue(job.run(false, job.predicting(output, text)).stderr().contains("2: " + cause));
        String message = messageOf(PipelineException.class, () -> model.score(text));
        assertTrue(message.contains("line 2: " + cause), message);
        List<Map<String, String>> candidates = List.of(Map.of("age", "très 😀"));
        message = messageOf(PipelineException.class, () -> model.rank(Map.of(), candidates, 1));
        assertTrue(message.contains(cause), message);
        assertThrows(PipelineException.class, () -> model.rank("{\"candidates\":"));
        assertThrows(
                PipelineException.class, () -> model.rank(Map.of(), List.of(Map.of("age", 1)), -1));
        assertArrayEquals(before.toArray(), model.score("{\"age\":1}").toArray());
    }

    @Test
    void aMissingModelHasTheMessageOfTheProgram() throws Exception {
        Path missing = job.folder().resolve("nowhere");
        String message = messageOf(PipelineException.class, () -> Model.open(missing));
        assertEquals(missing + " does not exist", message);
        assertTrue(job.run(false, job.predicting(missing, "")).stderr().contains(message));
    }

    @Test
    void whatJsonCannotHoldIsRefused() {
        Map<String, Object> endless = new HashMap<>();
        endless.put("shop", endless);
        Map<String, Map<String, ?>> cases =
                Map.of(
                        "unpaired surrogate, after \"a\"", Map.of("user", "a\uD83D"),
                        "unpaired surrogate", Map.of("user", "\uDE00\uD83D"),
                        "field user: a java.lang.Object is not", Map.of("user", new Object()),
                        "field tags: a byte[] is not", Map.of("tags", new byte[1]),
                        "the key 1 is no String", Map.of("shop", Map.of(1, 2)),
                        "field shop is nested more than 64 deep", endless);
        cases.forEach(
                (cause, record) -> {
                    Executable call = () -> model.score(List.of(record));
                    String message = messageOf(IllegalArgumentException.class, call);
                    assertTrue(message.contains(cause), message);
                });
        assertThrows(NullPointerException.class, () -> model.score((byte[]) null));
    }

    /** The library runs on the caller's stack, where an overflow would end the JVM. */
    @Test
    void aThreadWithASmallStackScoresAndGetsErrors() throws Exception {
        String deep = "{\"user\":" + "[".repeat(100_000) + "]".repeat(100_000) + "}";
        Runnable calls =
                () -> {
                    try (Model own = Model.open(output)) {
                        own.refresh();
                        assertEquals(999, own.score("{\"age\":1}\n".repeat(999)).size());
                        assertThrows(PipelineException.class, () -> own.score(deep));
                        String json = "{\"candidates\":[" + deep + "]}";
                        assertThrows(PipelineException.class, () -> own.rank(json));
                    }
                };
        var task = new FutureTask<>(calls, null);
        new Thread(null, task, "small", 256 << 10).start();
        task.get();
    }
}

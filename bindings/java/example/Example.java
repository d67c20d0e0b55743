import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import pipeline.ml.Model;
import pipeline.ml.Ranking;
import pipeline.ml.Scores;

/** Scores a record and ranks three candidates, with a model that conf/ctr.conf trained. */
public final class Example {
    public static void main(String[] arguments) {
        try (Model model = Model.open(Path.of(arguments[0]))) {
            model.follow(Duration.ofSeconds(1), Throwable::printStackTrace);

            Scores scores = model.score(List.of(Map.of("I1", 3, "C1", "05db9164", "I2", 40)));
            System.out.println("version " + scores.version() + ": " + scores.get(0));

            Map<String, ?> context = Map.of("I1", 3, "C1", "05db9164");
            var candidates = List.of(Map.of("I2", 0), Map.of("I2", 40), Map.of("I2", 900));
            Ranking best = model.rank(context, candidates, 2);
            for (int place = 0; place < best.size(); place++) {
                System.out.println("candidate " + best.index(place) + ": " + best.score(place));
            }
        }
    }
}

package pipeline.ml;

import com.sun.jna.Pointer;

/** A PipelineScorer, for one thread at a time. Its results are copied out of its buffers. */
final class Scorer {
    private final Pointer scorer;
    private final long[] values = new long[1];
    private final long[] indices = new long[1];
    private final long[] version = new long[1];

    Scorer(Pointer model) {
        scorer = LibPipeline.pipeline_scorer_open(model);
        if (scorer == null) {
            throw LibPipeline.lastError();
        }
    }

    Scores score(byte[] text) {
        return copyScores(LibPipeline.pipeline_score(scorer, text, text.length, values, version));
    }

    Ranking rank(byte[] json) {
        long count = LibPipeline.pipeline_rank(scorer, json, json.length, indices, values, version);
        Scores scores = copyScores(count);
        int[] copied = new int[scores.size()];
        if (copied.length > 0) {
            new Pointer(indices[0]).read(0, copied, 0, copied.length);
        }
        return new Ranking(copied, scores);
    }

    private Scores copyScores(long count) {
        if (count < 0) {
            throw LibPipeline.lastError();
        }
        int labels = (int) LibPipeline.pipeline_scorer_labels(scorer);
        float[] copied = new float[Math.toIntExact(count * labels)];
        if (copied.length > 0) {
            new Pointer(values[0]).read(0, copied, 0, copied.length);
        }
        return new Scores(copied, labels, version[0]);
    }

    void close() {
        LibPipeline.pipeline_scorer_close(scorer);
    }
}

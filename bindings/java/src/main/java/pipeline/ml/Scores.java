package pipeline.ml;

import java.util.Objects;

/** A probability, or the value of a target, for each row and label. It is immutable. */
public final class Scores {
    private final float[] values;
    private final int labels;
    private final long version;

    Scores(float[] values, int labels, long version) {
        this.values = values;
        this.labels = labels;
        this.version = version;
    }

    /** The number of rows. */
    public int size() {
        return values.length / labels;
    }

    /** The number of scores in each row: one for each label and target, as [fields] orders them. */
    public int labels() {
        return labels;
    }

    /** The published version that scored all the rows, or else the model's training step. */
    public long version() {
        return version;
    }

    /** A row's score for the first label. */
    public float get(int row) {
        return get(row, 0);
    }

    public float get(int row, int label) {
        return values[Objects.checkIndex(row, size()) * labels + Objects.checkIndex(label, labels)];
    }

    /** A copy of all the scores, row by row. */
    public float[] toArray() {
        return values.clone();
    }
}

package pipeline.ml;

/** The best candidates, from place 0 on. It is immutable. */
public final class Ranking {
    private final int[] indices;
    private final Scores scores;

    Ranking(int[] indices, Scores scores) {
        this.indices = indices;
        this.scores = scores;
    }

    /** The number of places. */
    public int size() {
        return indices.length;
    }

    /** Where the candidate in this place stood in the request's list. */
    public int index(int place) {
        return indices[place];
    }

    /** The score of the candidate in this place, for the first label. */
    public float score(int place) {
        return scores.get(place);
    }

    /** The scores for all labels, with a row for each place. */
    public Scores scores() {
        return scores;
    }

    /** As {@link Scores#version}. */
    public long version() {
        return scores.version();
    }
}

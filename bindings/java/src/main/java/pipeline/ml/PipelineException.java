package pipeline.ml;

/** A failure in libpipeline. Its message is the one that the {@code pipeline} program prints. */
public final class PipelineException extends RuntimeException {
    private static final long serialVersionUID = 1;

    PipelineException(String message) {
        super(message);
    }

    PipelineException(String message, Throwable cause) {
        super(message, cause);
    }
}

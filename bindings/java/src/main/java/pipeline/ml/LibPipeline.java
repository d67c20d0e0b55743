package pipeline.ml;

import com.sun.jna.Library;
import com.sun.jna.Native;
import com.sun.jna.NativeLibrary;
import com.sun.jna.Pointer;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;

/**
 * The functions of libpipeline.h. The library is only built for 64 bits, so a {@code size_t} is a
 * {@code long}, and so is a pointer that a function stores through an argument.
 */
final class LibPipeline {
    private static final String PROPERTY = "pipeline.library";
    private static final int RTLD_NOW = 2;
    private static boolean isLoaded;

    private LibPipeline() {}

    static native Pointer pipeline_model_open(byte[] path);

    static native int pipeline_model_refresh(Pointer model);

    static native void pipeline_model_close(Pointer model);

    static native Pointer pipeline_scorer_open(Pointer model);

    static native void pipeline_scorer_close(Pointer scorer);

    static native long pipeline_score(
            Pointer scorer, byte[] text, long size, long[] probabilities, long[] version);

    static native long pipeline_rank(
            Pointer scorer, byte[] json, long size, long[] indices, long[] scores, long[] version);

    static native long pipeline_scorer_labels(Pointer scorer);

    private static native Pointer pipeline_error();

    /** The failure of the call that this thread has just made. */
    static PipelineException lastError() {
        return new PipelineException(pipeline_error().getString(0, "UTF-8"));
    }

    /** It is no static initialiser, so that each attempt can report its cause. */
    static synchronized void load() {
        if (isLoaded) {
            return;
        }
        String given = System.getProperty(PROPERTY);
        try {
            if (given == null) {
                registerCopyInJar();
            } else {
                register(Path.of(given));
            }
        } catch (IOException | LinkageError cause) {
            throw new PipelineException("cannot load libpipeline: " + cause, cause);
        }
        isLoaded = true;
    }

    private static void registerCopyInJar() throws IOException {
        String system = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        String name = system.replace("Linux", "linux") + "/libpipeline.so.1";
        try (InputStream library = LibPipeline.class.getResourceAsStream(name)) {
            if (library == null) {
                throw new PipelineException(
                        ("the jar has no libpipeline for %s; build it there with `make java`, or"
                                        + " name the library with -D%s=FILE")
                                .formatted(system, PROPERTY));
            }
            Path copy = Files.createTempFile("libpipeline", ".so");
            try {
                try (OutputStream output = Files.newOutputStream(copy)) {
                    library.transferTo(output);
                }
                register(copy);
            } finally {
                Files.delete(copy);
            }
        }
    }

    /** The path is absolute, because a search by name would find man-db's libpipeline. */
    private static void register(Path library) throws IOException {
        Map<String, Object> options = Map.of(Library.OPTION_OPEN_FLAGS, RTLD_NOW);
        String path = library.toRealPath().toString();
        Native.register(LibPipeline.class, NativeLibrary.getInstance(path, options));
    }
}

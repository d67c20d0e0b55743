package pipeline.ml;

import java.nio.charset.StandardCharsets;

/** Encodes text for libpipeline, which takes standard UTF-8 and not the JVM's modified form. */
final class Utf8 {
    private Utf8() {}

    /** {@code getBytes} alone would write "?" for an unpaired surrogate, which is another id. */
    static byte[] encode(String text) {
        for (int i = 0; i < text.length(); i++) {
            if (Character.isSurrogate(text.charAt(i))) {
                if (!Character.isSupplementaryCodePoint(text.codePointAt(i))) {
                    String before = text.substring(Math.max(0, i - 40), i);
                    throw new IllegalArgumentException(
                            "the text has an unpaired surrogate, after \"" + before + "\"");
                }
                i++;
            }
        }
        return text.getBytes(StandardCharsets.UTF_8);
    }
}

package pipeline.ml;

import java.lang.reflect.Array;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.UUID;

/** Writes Java's values as the UTF-8 and JSON that libpipeline reads. */
final class Requests {
    /** A map or a list that contains itself is refused at this depth. */
    private static final int DEEPEST = 64;

    private final StringBuilder json = new StringBuilder();

    private Requests() {}

    static byte[] ofRecords(List<? extends Map<String, ?>> records) {
        Requests request = new Requests();
        for (Map<String, ?> record : records) {
            request.addObject(record, 0);
            request.json.append('\n');
        }
        return utf8(request.json.toString());
    }

    static byte[] ofRanking(
            Map<String, ?> context, List<? extends Map<String, ?>> candidates, int top) {
        Requests request = new Requests();
        request.json.append("{\"context\":");
        request.addObject(context, 0);
        request.json.append(",\"candidates\":");
        request.addList(candidates, "candidates", 0);
        request.json.append(",\"top\":").append(top).append('}');
        return utf8(request.json.toString());
    }

    /** {@code getBytes} alone would write "?" for an unpaired surrogate, which is another id. */
    static byte[] utf8(String text) {
        for (int i = 0; i < text.length(); i++) {
            if (Character.isSurrogate(text.charAt(i))) {
                if (!Character.isSupplementaryCodePoint(text.codePointAt(i))) {
                    String before = text.substring(Math.max(0, i - 40), i);
                    throw new IllegalArgumentException(
                            "the text has an unpaired surrogate, after: " + before);
                }
                i++;
            }
        }
        return text.getBytes(StandardCharsets.UTF_8);
    }

    private void addObject(Map<?, ?> object, int depth) {
        json.append('{');
        int start = json.length();
        for (Map.Entry<?, ?> member : object.entrySet()) {
            if (!(member.getKey() instanceof String name)) {
                throw new IllegalArgumentException("the key " + member.getKey() + " is no String");
            }
            addCommaAfter(start);
            addString(name);
            json.append(':');
            addValue(member.getValue(), name, depth + 1);
        }
        json.append('}');
    }

    private void addList(Collection<?> items, String name, int depth) {
        json.append('[');
        int start = json.length();
        for (Object item : items) {
            addCommaAfter(start);
            addValue(item, name, depth + 1);
        }
        json.append(']');
    }

    private void addArray(Object array, String name, int depth) {
        json.append('[');
        int start = json.length();
        for (int i = 0; i < Array.getLength(array); i++) {
            addCommaAfter(start);
            addValue(Array.get(array, i), name, depth + 1);
        }
        json.append(']');
    }

    private void addCommaAfter(int start) {
        if (json.length() > start) {
            json.append(',');
        }
    }

    private void addValue(Object value, String name, int depth) {
        if (depth > DEEPEST) {
            throw new IllegalArgumentException(
                    "field " + name + " is nested more than " + DEEPEST + " deep");
        }
        if (value instanceof String text) {
            addString(text);
        } else if (value instanceof Integer || value instanceof Long) {
            json.append(((Number) value).longValue());
        } else if (value instanceof Number number) {
            json.append(Double.isNaN(number.doubleValue()) ? null : number);
        } else if (value == null || value instanceof Boolean) {
            json.append(value);
        } else if (value instanceof Map<?, ?> object) {
            addObject(object, depth);
        } else if (value instanceof Collection<?> items) {
            addList(items, name, depth);
        } else if (value instanceof Enum<?> constant) {
            addString(constant.name());
        } else if (isText(value)) {
            addString(value.toString());
        } else if (value.getClass().isArray() && !(value instanceof byte[])) {
            addArray(value, name, depth);
        } else {
            throw new IllegalArgumentException(
                    "field %s: a %s is not a text, a number, a list or a map"
                            .formatted(name, value.getClass().getTypeName()));
        }
    }

    private static boolean isText(Object value) {
        return value instanceof CharSequence
                || value instanceof Character
                || value instanceof UUID
                || value instanceof Instant;
    }

    private void addString(String text) {
        json.append('"');
        int copied = 0;
        for (int i = 0; i < text.length(); i++) {
            char c = text.charAt(i);
            if (c < ' ' || c == '"' || c == '\\') {
                json.append(text, copied, i).append("\\u00");
                json.append(Character.forDigit(c / 16, 16)).append(Character.forDigit(c % 16, 16));
                copied = i + 1;
            }
        }
        json.append(copied == 0 ? text : text.substring(copied)).append('"');
    }
}

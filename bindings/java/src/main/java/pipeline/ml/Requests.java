package pipeline.ml;

import java.lang.reflect.Array;
import java.math.BigDecimal;
import java.time.Instant;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.UUID;

/** Writes Java's values as the JSON that libpipeline reads. */
final class Requests {
    /** A map or a list that contains itself is refused at this depth. */
    private static final int DEEPEST = 64;
    private static final int MOST_PLAIN_DIGITS = 40;

    private final JsonBytes json = new JsonBytes();

    private Requests() {}

    static byte[] ofRecords(List<? extends Map<String, ?>> records) {
        Requests request = new Requests();
        for (Map<String, ?> record : records) {
            request.addObject(record, 0);
            request.json.add('\n');
        }
        return request.json.toArray();
    }

    static byte[] ofRanking(
            Map<String, ?> context, List<? extends Map<String, ?>> candidates, int top) {
        Requests request = new Requests();
        request.json.add("{\"context\":");
        request.addObject(context, 0);
        request.json.add(",\"candidates\":");
        request.addList(candidates, "candidates", 0);
        request.json.add(",\"top\":" + top + "}");
        return request.json.toArray();
    }

    private void addObject(Map<?, ?> object, int depth) {
        json.add('{');
        int start = json.size();
        for (Map.Entry<?, ?> member : object.entrySet()) {
            if (!(member.getKey() instanceof String name)) {
                throw new IllegalArgumentException("the key " + member.getKey() + " is no String");
            }
            addCommaAfter(start);
            json.addString(name);
            json.add(':');
            addValue(member.getValue(), name, depth + 1);
        }
        json.add('}');
    }

    private void addList(Collection<?> items, String name, int depth) {
        json.add('[');
        int start = json.size();
        for (Object item : items) {
            addCommaAfter(start);
            addValue(item, name, depth + 1);
        }
        json.add(']');
    }

    private void addArray(Object array, String name, int depth) {
        json.add('[');
        int start = json.size();
        for (int i = 0; i < Array.getLength(array); i++) {
            addCommaAfter(start);
            addValue(Array.get(array, i), name, depth + 1);
        }
        json.add(']');
    }

    private void addCommaAfter(int start) {
        if (json.size() > start) {
            json.add(',');
        }
    }

    private void addValue(Object value, String name, int depth) {
        if (depth > DEEPEST) {
            throw new IllegalArgumentException(
                    "field " + name + " is nested more than " + DEEPEST + " deep");
        }
        if (value instanceof String text) {
            json.addString(text);
        } else if (value instanceof Integer || value instanceof Long) {
            json.addInteger(((Number) value).longValue());
        } else if (value instanceof Number number) {
            addNumber(number);
        } else if (value == null || value instanceof Boolean) {
            json.add(String.valueOf(value));
        } else if (value instanceof Map<?, ?> object) {
            addObject(object, depth);
        } else if (value instanceof Collection<?> items) {
            addList(items, name, depth);
        } else if (value instanceof Enum<?> constant) {
            json.addString(constant.name());
        } else if (isText(value)) {
            json.addString(value.toString());
        } else if (value.getClass().isArray() && !(value instanceof byte[])) {
            addArray(value, name, depth);
        } else {
            throw new IllegalArgumentException(
                    "field %s: a %s is not a text, a number, a list or a map"
                            .formatted(name, value.getClass().getTypeName()));
        }
    }

    /** A whole number is written with all its digits, since an id is known by its text. */
    private void addNumber(Number number) {
        double value = number.doubleValue();
        if (Double.isNaN(value)) {
            json.add("null");
        } else if (number instanceof BigDecimal decimal) {
            boolean isShort = Math.abs((long) decimal.scale()) <= MOST_PLAIN_DIGITS;
            json.add(isShort ? decimal.toPlainString() : decimal.toString());
        } else if (isFloat(number) && value == Math.rint(value) && Math.abs(value) < 0x1p63) {
            json.addInteger((long) value);
        } else {
            json.add(number.toString());
        }
    }

    private static boolean isFloat(Number number) {
        return number instanceof Double || number instanceof Float;
    }

    private static boolean isText(Object value) {
        return value instanceof CharSequence
                || value instanceof Character
                || value instanceof UUID
                || value instanceof Instant;
    }
}

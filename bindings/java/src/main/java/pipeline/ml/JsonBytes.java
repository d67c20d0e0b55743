package pipeline.ml;

import java.util.Arrays;

/** A growing buffer of JSON. It is written as UTF-8 directly, with no String in between. */
final class JsonBytes {
    private static final int LARGEST = Integer.MAX_VALUE - 8;
    private static final int MOST_DIGITS = 19;

    private byte[] bytes = new byte[1024];
    private int size;

    int size() {
        return size;
    }

    byte[] toArray() {
        return Arrays.copyOf(bytes, size);
    }

    private void reserve(long more) {
        if (more > bytes.length - size) {
            grow(size + more);
        }
    }

    private void grow(long needed) {
        if (needed > LARGEST) {
            throw new IllegalArgumentException("the request is larger than 2 GB as JSON");
        }
        bytes = Arrays.copyOf(bytes, (int) Math.min(Math.max(needed, 2L * size), LARGEST));
    }

    void add(char ascii) {
        reserve(1);
        bytes[size++] = (byte) ascii;
    }

    void add(String ascii) {
        for (int i = 0; i < ascii.length(); i++) {
            add(ascii.charAt(i));
        }
    }

    void addInteger(long value) {
        if (value < 0) {
            add(Long.toString(value));
            return;
        }
        int digits = 1;
        for (long bound = 10; digits < MOST_DIGITS && value >= bound; bound *= 10) {
            digits++;
        }
        reserve(digits);
        size += digits;
        long rest = value;
        for (int i = 1; i <= digits; i++, rest /= 10) {
            bytes[size - i] = (byte) ('0' + rest % 10);
        }
    }

    /** Adds the text between quotes. Plain ASCII needs only the first loop. */
    void addString(String text) {
        int length = text.length();
        reserve(length + 2L);
        byte[] to = bytes;
        int start = size + 1;
        for (int i = 0; i < length; i++) {
            char c = text.charAt(i);
            if (c >= 0x80 || needsEscape(c)) {
                addEscaped(text);
                return;
            }
            to[start + i] = (byte) c;
        }
        to[size] = '"';
        to[start + length] = '"';
        size += length + 2;
    }

    private static boolean needsEscape(int code) {
        return code < ' ' || code == '"' || code == '\\';
    }

    private void addEscaped(String text) {
        add('"');
        for (byte unit : Utf8.encode(text)) {
            if (unit >= 0 && needsEscape(unit)) {
                add("\\u00");
                add(Character.forDigit(unit / 16, 16));
                add(Character.forDigit(unit % 16, 16));
            } else {
                reserve(1);
                bytes[size++] = unit;
            }
        }
        add('"');
    }
}

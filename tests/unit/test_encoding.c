/* Conversion to UTF-8: text that arrives in pieces, and an iconv that cannot start. */
#include "tests/unit/support.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "readers/formats/lines.h"

#include <dlfcn.h>
#include <errno.h>

static bool iconv_has_no_memory;

/* Takes the place of libc's function in this program. */
iconv_t iconv_open(const char *to, const char *from) // NOLINT(readability-inconsistent-*)
{
    if (iconv_has_no_memory) {
        errno = ENOMEM;
        return (iconv_t)-1; // NOLINT(performance-no-int-to-ptr)
    }
    iconv_t (*real)(const char *, const char *) = dlsym(RTLD_NEXT, "iconv_open");
    return real(to, from);
}

static void test_a_failure_of_iconv_is_reported_and_is_not_permanent(void **state)
{
    (void)state;
    Bytes scratch = {0};
    Error error;
    const Slice latin = {"caf\xe9", 4}, utf8 = {"caf\xc3\xa9", 5};
    iconv_has_no_memory = true;
    assert_null(text_to_utf8(latin, &scratch).text);
    assert_null(text_canonical(latin, DECIMAL_POINT, &scratch).text);
    assert_ptr_equal(text_to_utf8(utf8, &scratch).text, utf8.text);
    assert_false(encoding_convert("GBK", "a", 1, &scratch, &error));
    assert_int_equal(error.kind, ERROR_FAILED);
    const Sample sample = {"sample", latin.text, latin.size, true, false, NULL, NULL};
    assert_false(lines_prepare_conversion(&sample, &error));
    iconv_has_no_memory = false;
    assert_true(lines_prepare_conversion(&sample, &error));
    iconv_has_no_memory = true; /* the sample's bytes are now cached */
    assert_true(slice_is(text_to_utf8(latin, &scratch), utf8.text));
    iconv_has_no_memory = false;
    bytes_free(&scratch);
}

static void test_a_strict_conversion_names_the_invalid_line(void **state)
{
    (void)state;
    Bytes out = {0};
    Error error;
    assert_true(encoding_convert_strictly("GBK", "\xb1\xb1\n", 3, &out, &error));
    assert_string_equal(out.data, "\xe5\x8c\x97\n");
    assert_false(encoding_convert_strictly("GBK", "a\n\x81\n", 4, &out, &error));
    assert_string_equal(error.message,
                        "line 2: it has bytes that are not valid in GBK (data.encoding)");
    bytes_free(&out);
}

/* A resume compares checksums of the output, so that must not depend on how a pipe is read. */
static void test_the_output_does_not_depend_on_how_the_input_is_divided(void **state)
{
    (void)state;
    static const char *const ENCODINGS[] = {"UTF-8",       "UTF-16", "GB18030", "CP949",
                                            "ISO-2022-JP", "EUC-JP", "CP1258",  "UTF-32BE"};
    static const char LETTERS[] = "\0\0\0\n\x1b$(Ba0\x81\x8f\xa2\xe8\xd8\xdc\xe5\xec\xfe\xff";
    for (uint64_t round = 0; round < 8000; round++) {
        const char *encoding = ENCODINGS[round % COUNT_OF(ENCODINGS)];
        char text[40];
        for (size_t i = 0; i < sizeof text; i++)
            text[i] = LETTERS[random_at(round, i) % (sizeof LETTERS - 1)];
        Bytes whole = {0}, divided = {0};
        Error error;
        Transcoder transcoder;
        assert_true(encoding_convert(encoding, text, sizeof text, &whole, &error));
        assert_true(transcoder_open(&transcoder, encoding, &error));
        for (size_t done = 0, end = 1; end <= sizeof text; end++)
            done +=
                transcoder_feed(&transcoder, text + done, end - done, end == sizeof text, &divided);
        transcoder_close(&transcoder);
        if (whole.size != divided.size || memcmp(whole.data, divided.data, whole.size) != 0)
            fail_msg("%s differs in round %zu", encoding, (size_t)round);
        bytes_free(&whole);
        bytes_free(&divided);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_failure_of_iconv_is_reported_and_is_not_permanent),
        cmocka_unit_test(test_a_strict_conversion_names_the_invalid_line),
        cmocka_unit_test(test_the_output_does_not_depend_on_how_the_input_is_divided),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

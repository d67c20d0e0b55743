/* Fuzzes the format that FUZZ_FORMAT names. The first byte chooses the fields and the options. Any
 * input must decode without a fault, and to the same result however it is cut. */
#include "tests/fuzz/fuzz.h"

#include "pipeline/base/memory.h"
#include "readers/formats/formats.h"
#include "tests/unit/decoded.h"

#include <stdlib.h>
#include <string.h>

static const char *const FIELDS[] = {
    "y = label\na = number\nb = category\n",
    "y = label\nf = categories\n",
    "y=label yes\n1=numbers 2\n2=categories |\nw=weight\nt=time\ng=category,group\ni=id\n",
    "y = label\n0..2 = category\na.b = number, category\nt = time %y%m%d%H\nx = ignore\n",
    "y = label\na1..a6 = number\nb1..b9 = category\n", /* runs that the vector parsers take */
    "y = label >= 1\na = number\nb.c = categories\nb.d = numbers 2\n[data]\nexplode = b\nwhere = a "
    "< 3\n",
    "y = label\na = category\nb = ignore\n[data]\nexplode = a\nwhere = b in x, 1\nunlabelled = "
    "skip\n",
    "y = label\na = categories\nb = category\n[data]\nescape = everywhere\nseparator = ::\n",
};

enum { PLAIN_FIELDS = 5 }; /* the later ones set keys of [data] too */

static Config configs[COUNT_OF(FIELDS)];
static Schema schemas[COUNT_OF(FIELDS)];

static void configure(void)
{
    for (size_t i = 0; i < COUNT_OF(FIELDS); i++) {
        Error error;
        char *text =
            string_format("[data]\nformat = %s\n[fields]\n%s", getenv("FUZZ_FORMAT"), FIELDS[i]);
        if (!config_read_text(&configs[i], "fuzz", text, strlen(text), &error) ||
            !config_resolve(&configs[i], &error) || !schema_build(&schemas[i], &configs[i], &error))
            abort();
        free(text);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!schemas[0].count)
        configure();
    if (size < 2)
        return 0;
    Bytes text = {0};
    bytes_append(&text, data + 1, size - 1);
    size_t choice = data[0] < 128 ? data[0] % PLAIN_FIELDS
                                  : PLAIN_FIELDS + data[0] % (COUNT_OF(FIELDS) - PLAIN_FIELDS);
    Decoding decoding = {
        .config = &configs[choice], .schema = &schemas[choice], .labels_optional = data[0] & 4};
    Sample sample = {"fuzz",
                     text.data,
                     text.size,
                     true,
                     (data[0] & 8) || string_equals(configs[0].data.format, "tensors"),
                     NULL,
                     NULL};
    for (const Format *const *format = FORMATS; *format; format++)
        if (string_equals(configs[0].data.format, (*format)->name))
            (*format)->fit(&decoding, &sample);

    decode_whole_and_in_pieces(&decoding, &sample, sample.framed ? 0 : size);
    bytes_free(&text);
    return 0;
}

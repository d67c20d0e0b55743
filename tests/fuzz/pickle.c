/* Fuzzes the pickle of a PaddleNLP checkpoint. Each array that is found must lie within it. */
#include "trainer/model/io/pickled_arrays.h"

#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

static bool lies_within(const Bytes *pickle, const char *start, size_t size)
{
    return start >= pickle->data && size <= (size_t)(pickle->data + pickle->size - start);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Bytes pickle = {0};
    PickledArrays arrays = {0};
    Error error = {0};
    bytes_append(&pickle, data, size);
    if (!pickled_arrays_parse(&pickle, &arrays, &error) && !*error.message)
        abort();
    for (size_t i = 0; i < arrays.count; i++)
        if (!lies_within(&pickle, arrays.items[i].name, arrays.items[i].name_size) ||
            !lies_within(&pickle, arrays.items[i].data, arrays.items[i].size))
            abort();
    free(arrays.items);
    bytes_free(&pickle);
    return 0;
}

/* Fuzzes config files, as far as the fields and features that they describe. */
#include "tests/fuzz/fuzz.h"

#include "readers/sources/kafka/offsets.h"
#include "trainer/model/embedding/feature_spec.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Config config = {0};
    Schema schema = {0};
    FeatureSpec spec = {0};
    Range range = {0};
    Error error;
    if (config_read_text(&config, "fuzz", (const char *)data, size, &error) &&
        config_resolve(&config, &error) && range_parse(&range, &config, &error) &&
        schema_build(&schema, &config, &error))
        feature_spec_build(&spec, &config, &schema, (Needs){.wide = true, .embeddings = true},
                           &error);
    free((void *)range.skips);
    feature_spec_free(&spec);
    schema_free(&schema);
    config_free(&config);
    return 0;
}

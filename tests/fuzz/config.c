/* Fuzzes config files, as far as the fields and features that they describe. */
#include "tests/fuzz/fuzz.h"

#include "pipeline/config/challenger_config.h"
#include "readers/sources/kafka/offsets.h"
#include "trainer/model/embedding/feature_spec.h"

#include <stdlib.h>

static void derive_challengers(const Config *config)
{
    Strings names = {0};
    Error error;
    bool is_listed = challenger_config_list(config, &names, &error);
    for (size_t i = 0; is_listed && i < names.count; i++) {
        Config derived = {0};
        challenger_config_derive(config, names.items[i], &derived);
        if (config_resolve(&derived, &error) &&
            challenger_config_check(config, &derived, names.items[i], true, &error))
            json_decref(challenger_config_describe(&derived));
        config_free(&derived);
    }
    strings_free(&names);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Config config = {0};
    Schema schema = {0};
    FeatureSpec spec = {0};
    Range range = {0};
    Error error;
    bool is_resolved = config_read_text(&config, "fuzz", (const char *)data, size, &error) &&
                       config_resolve(&config, &error);
    if (is_resolved)
        derive_challengers(&config);
    if (is_resolved && range_parse(&range, &config, &error) &&
        schema_build(&schema, &config, &error))
        feature_spec_build(&spec, &config, &schema, (Needs){.wide = true, .embeddings = true},
                           &error);
    free((void *)range.skips);
    feature_spec_free(&spec);
    schema_free(&schema);
    config_free(&config);
    return 0;
}

#include "tests/unit/support.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/config/key_types.h"
#include "pipeline/config/scope.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void values_are_parsed_by_type(void **state)
{
    (void)state;
    setenv("DAY", "7", 1);
    Config config;
    support_config("\xef\xbb\xbf[Data]\r\n"
                   "train = a#1.gz # first\r\n"
                   "TRAIN = \"day ${DAY} # x\"\n"
                   "pipe_command = awk '{print $1} # $${x}' # comment\n"
                   "max_bad = 0.1%\nheader = Yes\nreaders = auto\n"
                   "[table]\nmax_memory = 1.5G\n"
                   "[train]\nlog_every = 2 min\nsave_every = 1e3\nlearning_rate =\n",
                   &config, NULL);
    assert_int_equal(config.data.train.count, 2);
    assert_string_equal(config.data.train.items[0], "a#1.gz");
    assert_string_equal(config.data.train.items[1], "day 7 # x");
    assert_string_equal(config.data.pipe_command, "awk '{print $1} # ${x}'");
    assert_true(config.data.max_bad.share == 0.001 && config.data.max_bad.count == 0);
    assert_int_equal(config.data.header, TRISTATE_TRUE);
    assert_int_equal(config.data.readers, 0);
    assert_int_equal(config.table.max_memory, 3ULL << 29);
    assert_true(config.train.log_every.seconds == 120 && config.train.log_every.steps == 0);
    assert_int_equal(config.train.save_every.steps, 1000);
    assert_true(isnan(config.train.learning_rate));
    assert_int_equal(config.model.hidden.items[1], 64);
    config_free(&config);
}

static void overrides_replace_and_clear(void **state)
{
    (void)state;
    Error error;
    Config config;
    Schema schema;
    support_config("[data]\ntrain = a\ntrain = b\ntest = c\n[fields]\ny = label\nC1..C3 = category",
                   &config, NULL);
    const char *overrides[] = {"data.train=d", "data.train=e", "data.test=", "fields.c2=ignore"};
    for (size_t i = 0; i < COUNT_OF(overrides); i++)
        assert_ok(config_override(&config, overrides[i], &error));
    assert_ok(config_resolve(&config, &error) && schema_build(&schema, &config, &error));
    assert_int_equal(config.data.train.count, 2);
    assert_string_equal(config.data.train.items[0], "d");
    assert_int_equal(config.data.test.count, 0);
    assert_int_equal(schema.count, 4);
    assert_int_equal(schema.fields[2].roles, 0);
    assert_int_equal(schema.fields[3].category, 1);
    schema_free(&schema);
    config_free(&config);
}

static void errors_name_the_file_and_line(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"[train]\n\nbatchsize = 3", "x.conf:3: unknown key train.batchsize", "train.batch_size"},
        {"[job]\nepochs = 3", "unknown key job.epochs", "train.epochs"},
        {"[train]\nepochs = 0", "x.conf:2: train.epochs: \"0\" is not a whole number from 1", ""},
        {"[train]\nmax_steps = 1.000", "not a whole number", ""},
        {"[train]\nlearning_rate = 0,05", "decimal point", ""},
        {"[train]\nepochs = 1\nepochs = 2", "already set, at x.conf:2", ""},
        {"[train]\noptimizer = lion", "one of: auto sgd", ""},
        {"[job]\noutput = ${NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE is not set", "$${"},
        {"seed = 1", "before any [section]", ""},
        {"[job]\nseed: 1", "x.conf:2: expected", ""},
        {"[fields]\na = categry", "x.conf:2: field a: \"categry\" is not a role", "category"},
        {"[fields]\nA1..A3 = number\na2 = category", "listed twice", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Error error;
        Config config = {0};
        Schema schema;
        assert_false(
            config_read_text(&config, "x.conf", cases[i][0], strlen(cases[i][0]), &error) &&
            config_resolve(&config, &error) && schema_build(&schema, &config, &error));
        assert_int_equal(error.kind, ERROR_USAGE);
        assert_contains(error.message, cases[i][1]);
        assert_contains(error.hint, cases[i][2]);
        config_free(&config);
    }
}

static void roles_have_one_spelling(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"label >50K", "label \">50K\""},
        {"group,category", "category, group"},
        {"categories ,", "categories \",\""},
        {"categories |, group", "categories \"|\", group"},
        {"categories, group", "categories, group"},
        {"time %b %d, %Y, category", "category, time \"%b %d, %Y\""},
        {"numbers 13", "numbers 13"},
        {"", "ignore"},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        Config config;
        Schema schema;
        char *text = string_format("[fields]\n\"#1 x\" = %s", cases[i / 2][i % 2]);
        support_config(text, &config, &schema);
        assert_string_equal(schema.fields[0].name, "#1 x");
        assert_string_equal(schema.fields[0].declaration, cases[i / 2][1]);
        schema_free(&schema);
        config_free(&config);
        free(text);
    }
}

static void quoting_round_trips(void **state)
{
    (void)state;
    static const char alphabet[] = "a #=\"'${}[];\\";
    for (uint64_t seed = 0; seed < 5000; seed++) {
        char text[8] = "";
        for (uint32_t i = 0; i < random_below(random_mix(seed), sizeof text); i++)
            text[i] = alphabet[random_below(random_at(seed, i), sizeof alphabet - 1)];
        Bytes file = {0};
        bytes_print(&file, "[fields]\n");
        config_append_quoted(&file, text, true);
        bytes_print(&file, " = ");
        config_append_quoted(&file, text, false);
        Config config;
        support_config(file.data, &config, NULL);
        assert_string_equal(config.settings[0].key, text);
        assert_string_equal(config.settings[0].value, text);
        config_free(&config);
        bytes_free(&file);
    }
}

static void scopes_name_known_facets_and_keys(void **state)
{
    (void)state;
    Bytes text = {0};
    assert_true(scope_describe(&text, "task=ctr,mrc !model.init|train.shuffle"));
    assert_string_equal(text.data,
                        "the task is ctr or mrc; model.init is not set, or train.shuffle is true");
    assert_false(scope_describe(&text, "tasks=ctr"));
    assert_false(scope_describe(&text, "data.trains"));
    for (const Key *key = KEYS; key < KEYS + KEYS_IN_TABLE; key++)
        if (!scope_describe(&text, key->scope))
            fail_msg("%s.%s has the scope %s", key->section, key->name, key->scope);
    bytes_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_parsed_by_type),
        cmocka_unit_test(overrides_replace_and_clear),
        cmocka_unit_test(errors_name_the_file_and_line),
        cmocka_unit_test(roles_have_one_spelling),
        cmocka_unit_test(quoting_round_trips),
        cmocka_unit_test(scopes_name_known_facets_and_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

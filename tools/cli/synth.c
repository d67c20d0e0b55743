#include "tools/cli/command.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/generator.h"

enum { ROWS_AT_ONCE = 1024 };

static bool run(const Arguments *arguments, Error *error)
{
    Generator generator = GENERATOR_DEFAULTS;
    Config unused = {0};
    bool going = arguments_config(arguments, &unused, error) &&
                 arguments_count(arguments, "--rows", &generator.rows, error) &&
                 arguments_count(arguments, "--seed", &generator.seed, error) &&
                 arguments_count(arguments, "--skip", &generator.skip, error) &&
                 arguments_count(arguments, "--ids", &generator.ids, error) &&
                 arguments_count(arguments, "--drift", &generator.drift, error) &&
                 arguments_count(arguments, "--churn", &generator.churn, error);
    config_free(&unused);
    if (going)
        arguments_warn_unused(arguments, "synth");
    if (going && generator.rows)
        log_info("these rows are synthetic; the best possible AUC on them is about %.3f",
                 generator_best_auc(&generator));
    Bytes text = {0};
    for (uint64_t row = 0; going && row < generator.rows; row += ROWS_AT_ONCE) {
        text.size = 0;
        generator_append(&generator, row, MINIMUM(ROWS_AT_ONCE, generator.rows - row), &text);
        going = command_print(text.data, text.size, error);
    }
    bytes_free(&text);
    return going;
}

const Command command_synth = {
    "synth",
    "[--rows N] [--seed S] [--skip N] [--ids N] [--drift N] [--churn N]",
    "Prints a synthetic click log in Criteo's layout; a million rows by default.",
    {"--rows=", "--seed=", "--skip=", "--ids=", "--drift=", "--churn="},
    0,
    0,
    run};

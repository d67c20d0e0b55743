/* Writes a config for a file of texts. It reads a sample as each task would, and sees which
 * fits. */
#include "tools/cli/texts.h"

#include "pipeline/base/memory.h"
#include "readers/text/formats.h"
#include "readers/text/codec.h"
#include "readers/tokenizers/unicode.h"
#include "trainer/tasks/browse.h"

#include <pthread.h>
#include <stdlib.h>

enum { SAMPLE_RECORDS = 1000, MOST_COLUMNS = 64, FEW_COLUMNS = 6 };

typedef struct Seen {
    size_t cells, prose;
    Vocabulary values;
} Seen;

typedef struct Probe {
    Codec codec;
    Schema schema;
    Seen fields[MOST_COLUMNS];
    size_t records, columns, pairs;
} Probe;

static const char *const TEMPLATES[] = {
    [TEXT_CLASSIFY] = "\n[model]\ninit = hf:distilbert/distilbert-base-uncased    # for English\n\n"
                      "[train]\nbatch_size = 32\nepochs = 3\nlearning_rate = 5e-5\nwarmup = "
                      "10%\nschedule = linear\n",
    [TEXT_MRC] = "\n[model]\ninit = hf:distilbert/distilbert-base-uncased    # for English\n\n"
                 "[train]\nbatch_size = 16\nepochs = 2\nlearning_rate = 5e-5\nwarmup = "
                 "10%\nschedule = linear\n",
    [TEXT_TRANSLATE] = "\n[model]\nlayers = 4\nwidth = 128\nfeed_forward = 256\nnorm = pre\nmerges "
                       "= 4000\ndropout = 0.2\n\n"
                       "[train]\nbatch_tokens = 2048\nepochs = 30\nlearning_rate = 0.004\nbeta2 = "
                       "0.98\nwarmup = 10%\n"
                       "schedule = linear\nsmoothing = 0.1\n"};

/* It has a few words, or else a few characters of a script that needs no spaces. */
static bool is_prose(Slice text)
{
    const char *space = memchr(text.text, ' ', text.size);
    return (space && memchr(space + 1, ' ', (size_t)(slice_end(text) - space - 1))) ||
           text.size > unicode_count(text.text, text.size) + 10;
}

static bool look(const Codec *codec, const Encoding *encoding, Error *error)
{
    (void)error;
    Probe *probe = (Probe *)codec;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* any thread may decode */
    size_t texts = 0;
    pthread_mutex_lock(&lock);
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        Seen *seen = &probe->fields[cell->field - probe->schema.fields];
        seen->cells++;
        seen->prose += is_prose((Slice){cell->text, cell->size});
        texts += (cell->field->roles & ROLE_TEXT) && is_prose((Slice){cell->text, cell->size});
        *vocabulary_add(&seen->values, (Slice){cell->text, cell->size}) = 0;
    }
    probe->records++;
    probe->pairs += texts == 2 && encoding->count == 2;
    pthread_mutex_unlock(&lock);
    return true;
}

static bool read_sample(Probe *probe, const Arguments *arguments, const Config *config)
{
    Browsing browsing = {.decoding = {config, &probe->schema, .codec = &probe->codec},
                         .names = &arguments->operands,
                         .most = SAMPLE_RECORDS};
    probe->codec.encode = look;
    bool read = browse(&browsing, &(Error){0});
    probe->columns = browsing.columns.count;
    strings_free(&browsing.columns);
    return read && probe->records;
}

static void probe_free(Probe *probe)
{
    for (size_t i = 0; i < MOST_COLUMNS; i++)
        vocabulary_free(&probe->fields[i].values);
    schema_free(&probe->schema);
}

/* Whether most records have a field with this role, which for a text must be prose if
 * `strictly`. */
static bool has_role(const Probe *probe, Role role, bool strictly)
{
    for (size_t i = 0; i < probe->schema.count; i++)
        if ((probe->schema.fields[i].roles & role) &&
            2 * (strictly ? probe->fields[i].prose : probe->fields[i].cells) > probe->records)
            return true;
    return false;
}

static bool has_usual_fields(const Arguments *arguments, const Config *given, const char *task)
{
    Config config = *given;
    Probe probe = {0};
    bool is_told = config_is_text(given);
    config.job.task = task;
    bool fits = text_schema_build(&probe.schema, &config, &(Error){0}) &&
                read_sample(&probe, arguments, &config) && has_role(&probe, ROLE_TEXT, !is_told) &&
                (is_told || probe.columns <= FEW_COLUMNS);
    TextKind kind = text_kind_of(&config);
    fits = fits && (kind == TEXT_CLASSIFY
                        ? has_role(&probe, ROLE_LABEL, false)
                        : is_told || (kind == TEXT_MRC ? has_role(&probe, ROLE_OFFSET, false)
                                                       : 2 * probe.pairs > probe.records));
    probe_free(&probe);
    return fits;
}

static void append_field(Bytes *out, const char *name, const char *role)
{
    config_append_quoted(out, name, true);
    bytes_print(out, " = %s\n", role);
}

/* The label is the column with the fewest values, and the texts are the first two of prose. */
static bool name_fields(const Probe *probe, const char *label, Bytes *fields)
{
    const Field *all = probe->schema.fields,
                *chosen = label ? schema_find(&probe->schema, label, strlen(label)) : NULL;
    for (size_t i = 0; !label && i < probe->schema.count; i++)
        if (probe->fields[i].values.count > 1 &&
            (!chosen || probe->fields[i].values.count < probe->fields[chosen - all].values.count))
            chosen = &all[i];
    size_t texts = 0;
    bytes_print(fields, "\n[fields]\n");
    for (size_t i = 0; i < probe->schema.count; i++) {
        bool is_text =
            &all[i] != chosen && 2 * probe->fields[i].prose > probe->records && texts < 2;
        append_field(fields, all[i].name,
                     &all[i] == chosen ? "label"
                     : is_text         ? "text"
                                       : "ignore");
        texts += is_text;
    }
    return chosen && texts;
}

static bool guess_fields(const Arguments *arguments, const Config *config, Bytes *fields,
                         Error *error)
{
    KeyNames key_names;
    Config listed = {0};
    Probe probe = {0};
    key_names_init(&key_names, true);
    Browsing browsing = {.decoding = {config, &(Schema){0}, .observer = &key_names.observer},
                         .names = &arguments->operands,
                         .most = SAMPLE_RECORDS};
    bool guessed = browse(&browsing, error);
    for (size_t i = 0; guessed && i < MINIMUM(key_names.names.count, MOST_COLUMNS); i++)
        guessed = !*key_names.names.items[i] ||
                  config_add(&listed, "fields", key_names.names.items[i], "text", "", error);
    if (guessed && (guessed = schema_build(&probe.schema, &listed, error)) &&
        !(read_sample(&probe, arguments, config) &&
          name_fields(&probe, arguments_flag(arguments, "--label"), fields))) {
        error_usage(error, "%s has no columns that look like a text and its label",
                    arguments->operands.items[0]);
        guessed = error_hint(error, "Name the label with --label, or write [fields] by hand.");
    }
    strings_free(&browsing.columns);
    probe_free(&probe);
    config_free(&listed);
    key_names_free(&key_names);
    return guessed;
}

bool texts_init(const Arguments *arguments, const Config *given, Bytes *out, Error *error)
{
    static const char *const TASKS[] = {"mrc", "translate", "classify"};
    Config config = *given;
    bool fits = false, may_guess = !arguments_flag(arguments, "--task");
    for (size_t i = 0; !fits && !arguments_flag(arguments, "--label") && i < COUNT_OF(TASKS); i++)
        if ((may_guess || string_equals(given->job.task, TASKS[i])) &&
            (fits = has_usual_fields(arguments, given, TASKS[i])))
            config.job.task = TASKS[i];
    if (!config_is_text(&config))
        return true;
    Bytes fields = {0};
    bool known = fits || (text_kind_of(&config) == TEXT_CLASSIFY
                              ? guess_fields(arguments, &config, &fields, error)
                              : error_usage(error, "%s does not hold records for the task %s",
                                            arguments->operands.items[0], config.job.task));
    bytes_print(out,
                "# Written by `pipeline init`.\n\n[job]\ntask = %s\noutput = out/%s\n\n[data]\n",
                config.job.task, config.job.task);
    for (size_t i = 0; i < arguments->operands.count; i++) {
        bytes_print(out, "train = ");
        config_append_quoted(out, arguments->operands.items[i], false);
        bytes_print(out, "\n");
    }
    for (const Setting *at = given->settings; at < given->settings + given->setting_count; at++)
        if (!strcmp(at->section, "data")) {
            bytes_print(out, "%s = ", at->key);
            config_append_quoted(out, at->value, false);
            bytes_print(out, "\n");
        }
    bytes_print(out, "%s", given->data.dev.count ? "" : "dev_share = 5%\n");
    bytes_print(out, "%s%s", fields.size ? fields.data : "", TEMPLATES[text_kind_of(&config)]);
    bytes_free(&fields);
    return known;
}

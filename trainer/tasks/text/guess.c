#include "trainer/tasks/text/guess.h"

#include "readers/tokenizers/unicode.h"
#include "trainer/tasks/browse.h"

#include <pthread.h>
#include <string.h>

enum { FEW_COLUMNS = 6 };

/* Prose has a few words, or else a few characters of a script that needs no spaces. */
static bool is_prose(Slice text)
{
    const char *space = memchr(text.text, ' ', text.size);
    return (space && memchr(space + 1, ' ', (size_t)(slice_end(text) - space - 1))) ||
           text.size > unicode_count(text.text, text.size) + 10;
}

static bool sample_record(const Codec *codec, const Encoding *encoding, Error *error)
{
    (void)error;
    Probe *probe = (Probe *)codec;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* any thread may decode */
    size_t texts = 0;
    pthread_mutex_lock(&lock);
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        FieldSample *seen = &probe->fields[cell->field - probe->schema.fields];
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

bool probe_read(Probe *probe, const InitRequest *request)
{
    const Config *config = request->config;
    Browsing browsing = {.decoding = {config, &probe->schema, .codec = &probe->codec,
                                      .formats = task_of(config)->formats},
                         .names = request->inputs,
                         .most = PROBE_RECORDS};
    probe->codec.encode = sample_record;
    bool read = browse(&browsing, &(Error){0});
    probe->columns = browsing.layout.columns.count;
    browsing_free(&browsing);
    return read && probe->records;
}

void probe_free(Probe *probe)
{
    for (size_t i = 0; i < PROBE_COLUMNS; i++)
        vocabulary_free(&probe->fields[i].values);
    schema_free(&probe->schema);
}

/* Whether most records have a field with this role. With `strictly`, only prose counts. */
static bool has_role(const Probe *probe, Role role, bool strictly)
{
    for (size_t i = 0; i < probe->schema.count; i++)
        if ((probe->schema.fields[i].roles & role) &&
            2 * (strictly ? probe->fields[i].prose : probe->fields[i].cells) > probe->records)
            return true;
    return false;
}

bool probe_has_role(const Probe *probe, Role role)
{
    return has_role(probe, role, false);
}

bool text_has_usual_fields(const InitRequest *request,
                           bool (*fits)(const Probe *probe, const InitRequest *request))
{
    if (request->label)
        return false;
    Probe probe = {0};
    bool found =
        task_of(request->config)->build_schema(&probe.schema, request->config, &(Error){0}) &&
        probe_read(&probe, request);
    if (found && request->is_named)
        found = has_role(&probe, ROLE_TEXT, false);
    else if (found)
        found = has_role(&probe, ROLE_TEXT, true) && probe.columns <= FEW_COLUMNS;
    found = found && fits(&probe, request);
    probe_free(&probe);
    return found;
}

bool text_refuse_sample(const InitRequest *request, Error *error)
{
    return error_usage(error, "%s does not hold records for the task %s", request->inputs->items[0],
                       request->config->job.task);
}

void text_complete_guess(const InitRequest *request, const char *sections, ConfigGuess *guess)
{
    if (!request->config->data.dev.count)
        bytes_print(&guess->data, "dev_share = 5%%\n");
    bytes_print(&guess->sections, "%s", sections);
}

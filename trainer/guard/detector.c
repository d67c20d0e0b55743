#include "trainer/guard/detector.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/guard/detector_state.h"

#include <math.h>
#include <stdlib.h>

enum { FIELDS_ONE_IN = 4 };
enum { MOST_IDS_PER_FIELD = 1 << 14, MOST_IDS = 1 << 21 };

/* The first scores of a new model say little about its later ones. */
enum { UNUSED_SCORES = 4 };

/* A field whose value changes in fewer of its records than this, such as the hour or the user of a
 * sorted log, gets a wholly new value from time to time. Its unseen values are no signal. */
static const double FEWEST_CHANGES = 0.1;

/* The bounds of a label's rate or mean in other traffic, as multiples of the usual one. */
static const double LEAST_IN_OTHER_TRAFFIC = 0.2, MOST_IN_OTHER_TRAFFIC = 1.5;

/* Ids come and go, and none is learned during a fault, so a repaired field has fewer known values
 * than it had. If under ALL_CHANGED of the usual share was known in the fault, each known value
 * then counts this many times. */
static const double ALL_CHANGED = 0.05, REPAIR_FACTOR = 4;

/* Levels, as signal_level gives them. */
static const double SUSPICIOUS = 0.25, CONTRIBUTING = 0.5;

static uint32_t add_subject(Detector *detector, SignalKind kind, const Field *field)
{
    uint64_t key = random_at(field->seed, kind);
    detector->signature = random_at(detector->signature, key);
    detector->subjects[detector->count] = (Subject){kind, field, key};
    return (uint32_t)detector->count++;
}

/* Computed features are left out, since they follow from the fields and from the time. */
static void add_subjects(Detector *detector)
{
    const Schema *schema = detector->schema;
    const Field *end = schema->fields + schema->count;
    for (const Field *field = schema->fields; field < end; field++) {
        if (!(field->roles & ROLE_LABEL))
            continue;
        bool is_target = field->is_target;
        detector->of_labels[field->label] =
            add_subject(detector, is_target ? SIGNAL_TARGET_MEAN : SIGNAL_LABEL_RATE, field);
        add_subject(detector, is_target ? SIGNAL_SQUARED_ERROR : SIGNAL_LOG_LOSS, field);
        add_subject(detector, SIGNAL_CALIBRATION, field);
    }
    for (const Field *field = schema->fields; field < end; field++) {
        if (field->derived)
            continue;
        if (field->roles & ROLE_CATEGORY && field->category < schema->categories) {
            detector->of_categories[field->category] = add_subject(detector, SIGNAL_PRESENT, field);
            add_subject(detector, SIGNAL_KNOWN, field);
        } else if (field->roles & ROLE_NUMBER) {
            detector->of_numbers[detector->number_count++] =
                add_subject(detector, SIGNAL_PRESENT, field);
        }
    }
}

static size_t count_ids(const Detector *detector)
{
    return detector->schema->categories * detector->ids_per_field;
}

Detector *detector_create(const Schema *schema, double negatives)
{
    Detector *detector = memory_allocate(1, sizeof *detector);
    *detector = (Detector){.schema = schema,
                           .negatives = negatives,
                           .signature = (uint64_t)(negatives * 1e9),
                           .subjects = memory_allocate(5 * schema->count, sizeof(Subject)),
                           .of_labels = memory_allocate(schema->labels, sizeof(uint32_t)),
                           .of_categories = memory_allocate(schema->categories, sizeof(uint32_t)),
                           .of_numbers = memory_allocate(schema->count, sizeof(uint32_t)),
                           .ids_per_field = MOST_IDS_PER_FIELD};
    add_subjects(detector);
    while (count_ids(detector) > MOST_IDS)
        detector->ids_per_field /= 2;
    detector->watched = memory_allocate(detector->count, sizeof(Watched));
    detector->ids = memory_allocate(count_ids(detector), sizeof(RecentId));
    return detector;
}

void detector_destroy(Detector *detector)
{
    if (!detector)
        return;
    free(detector->subjects);
    free(detector->of_labels);
    free(detector->of_categories);
    free(detector->of_numbers);
    free(detector->watched);
    free(detector->ids);
    free(detector);
}

static bool is_of_model(const Detector *detector, size_t index)
{
    return detector->subjects[index].kind >= SIGNAL_CALIBRATION;
}

/* The signals of the data come first among the causes, since they explain those of the model. */
static void list_causes(Detector *detector, bool of_model)
{
    Summary *summary = &detector->summary;
    for (size_t i = 0; i < detector->count; i++) {
        const Signal *signal = &detector->watched[i].signal;
        if (is_of_model(detector, i) != of_model || signal_level(signal) < CONTRIBUTING)
            continue;
        const Excursion *worst = signal_worst(signal);
        if (!summary->cause_count)
            summary->since = worst->since;
        if (summary->cause_count < MOST_CAUSES)
            summary->causes[summary->cause_count++] =
                (Cause){i, worst->baseline.mean, signal->recent};
    }
}

static void trip(Detector *detector)
{
    Summary *summary = &detector->summary;
    summary->sound_until = detector_sound_until(detector);
    summary->is_tripped = true;
    summary->at = summary->position;
    summary->cause_count = 0;
    list_causes(detector, false);
    summary->needs_scores = !summary->cause_count;
    list_causes(detector, true);
    for (size_t i = 0; i < detector->count; i++) {
        Signal *signal = &detector->watched[i].signal;
        if (is_of_model(detector, i) && !summary->needs_scores)
            *signal = (Signal){0};
        signal_freeze(signal);
    }
}

static bool is_moderate(const Signal *signal, SignalKind kind)
{
    double usual = signal_worst(signal)->baseline.mean, factor = signal->recent / usual;
    bool keeps_negatives =
        kind != SIGNAL_LABEL_RATE || 1 - signal->recent >= LEAST_IN_OTHER_TRAFFIC * (1 - usual);
    return factor >= LEAST_IN_OTHER_TRAFFIC && factor <= MOST_IN_OTHER_TRAFFIC && keeps_negatives;
}

/* A broken tracker changes no ids, and a new scheme of ids changes no label. So if both have moved,
 * the records come from other users or items. That is no fault, unless a field has emptied or the
 * first label has moved as far as lost or doubled clicks would move it. */
static bool is_other_traffic(const Detector *detector)
{
    bool has_other_labels = false, has_other_ids = false;
    for (size_t i = 0; i < detector->count; i++) {
        const Signal *signal = &detector->watched[i].signal;
        SignalKind kind = detector->subjects[i].kind;
        if (signal_level(signal) < CONTRIBUTING)
            continue;
        if (kind == SIGNAL_PRESENT || (i == detector->of_labels[0] && !is_moderate(signal, kind)))
            return false;
        has_other_labels |= kind == SIGNAL_LABEL_RATE || kind == SIGNAL_TARGET_MEAN;
        has_other_ids |= kind == SIGNAL_KNOWN;
    }
    return has_other_labels && has_other_ids;
}

static void trip_if_out(Detector *detector)
{
    bool is_out = false;
    for (size_t i = 0; i < detector->count; i++)
        is_out |= detector->watched[i].signal.is_out != 0;
    if (!is_out || detector->summary.is_tripped)
        return;
    if (!is_other_traffic(detector)) {
        trip(detector);
        return;
    }
    log_warning(
        "the labels and the ids have changed together, so the guard takes the data as other "
        "traffic, and learns new baselines");
    detector_reset(detector);
}

static void add_block(Detector *detector, size_t index, Block block, uint64_t start)
{
    signal_add(&detector->watched[index].signal, detector->subjects[index].kind, block, start,
               detector->summary.is_tripped);
}

/* While the signal is out, the field's clock stands at the start of the change, and no id is added.
 * So the changed ids stay unseen for as long as they come. */
static void close_known_block(Detector *detector, size_t index)
{
    Watched *watched = &detector->watched[index];
    Signal *signal = &watched->signal;
    bool was_out = signal->is_out;
    if (signal_level(&watched[-1].signal) >= SUSPICIOUS) {
        signal_clear(signal);
        watched->known_blocks = 0;
    }
    bool is_warm = watched->known_blocks > BLOCKS_UNTIL_KNOWN;
    bool is_judged = watched->change_rate >= FEWEST_CHANGES &&
                     !(detector->subjects[index].field->roles & ROLE_TIME);
    if (was_out && watched->known_in_fault < ALL_CHANGED * signal->baseline.mean)
        watched->block.sum = fmin(REPAIR_FACTOR * watched->block.sum, watched->block.count);
    if (is_warm && (is_judged || was_out))
        add_block(detector, index, watched->block, detector->summary.block_start);
    else
        signal_clear(signal);
    if (signal_level(signal) == 0 && watched->block.count > 0)
        watched->change_rate +=
            ((double)watched->changes / watched->block.count - watched->change_rate) / 16;
    watched->changes = 0;
    watched->known_blocks += !is_warm;
    if (!signal->is_out) {
        watched->clock++;
        if (was_out)
            watched->known_blocks =
                0; /* the ids that came during the fault are yet to be learned */
    } else if (!was_out) {
        watched->clock -= (uint32_t)signal_worst(signal)->blocks;
        watched->known_in_fault = signal->recent;
    }
}

/* A label that had no positive for most of its baseline's life was probably broken from the start.
 * Its repair must not trip the guard, so its three signals start again. */
static void close_label_block(Detector *detector, size_t index)
{
    Watched *watched = &detector->watched[index];
    bool is_empty = watched->block.sum == 0;
    bool was_mostly_empty = watched->empty_blocks > 1 &&
                            2 * (double)watched->empty_blocks >= watched->signal.baseline.blocks;
    watched->empty_blocks =
        is_empty && !detector->summary.is_tripped ? watched->empty_blocks + 1 : 0;
    if (!is_empty && was_mostly_empty)
        watched[0].signal = watched[1].signal = watched[2].signal = (Signal){0};
    else
        add_block(detector, index, watched->block, detector->summary.block_start);
}

static void close_block(Detector *detector, double sampled)
{
    Summary *summary = &detector->summary;
    for (size_t i = 0; i < detector->count; i++) {
        Watched *watched = &detector->watched[i];
        SignalKind kind = detector->subjects[i].kind;
        if (kind == SIGNAL_PRESENT)
            watched->block.count = sampled;
        if (kind == SIGNAL_KNOWN)
            close_known_block(detector, i);
        else if (kind == SIGNAL_LABEL_RATE)
            close_label_block(detector, i);
        else
            add_block(detector, i, watched->block, summary->block_start);
        watched->block = (Block){0};
    }
    summary->block_start = summary->position;
    summary->block_records = 0;
    trip_if_out(detector);
}

/* Returns how many records the example stands for. A late click is no new record. */
static double add_labels(Detector *detector, const float *labels)
{
    double records = labels[0] == 0 ? 1 / detector->negatives : 1;
    for (size_t i = 0; i < detector->schema->labels; i++) {
        double label = labels[i];
        if (isnan(label))
            continue;
        Block *block = &detector->watched[detector->of_labels[i]].block;
        bool is_late = labels[i] == LABEL_LATE && !schema_is_target(detector->schema, i);
        block->count += is_late ? 0 : records;
        block->sum += is_late ? 1 : records * label;
        block->squares += records * label * label;
    }
    return records;
}

/* Another thread has written the examples, so they are seldom in this one's cache. */
static void prefetch_example(const Examples *examples, size_t row)
{
    enum { KEYS_PER_LINE = 8 };
    for (uint32_t id = examples->offsets[row]; id < examples->offsets[row + 1];
         id += KEYS_PER_LINE) {
        __builtin_prefetch(examples->keys + id);
        __builtin_prefetch(examples->fields + id);
    }
    if (examples->number_width)
        __builtin_prefetch(examples->numbers + row * examples->number_width);
}

static void prefetch_ids(const Detector *detector, const Examples *examples, size_t row)
{
    size_t size = detector->ids_per_field;
    for (uint32_t id = examples->offsets[row]; id < examples->offsets[row + 1]; id++)
        __builtin_prefetch(
            detector->ids + examples->fields[id] * size + (examples->keys[id] & (size - 1)), 1);
}

/* Of a field's several values it takes one, in turn. */
static void add_fields(Detector *detector, const Examples *examples, size_t row, uint64_t turn)
{
    const float *numbers = examples->numbers + row * examples->number_width;
    for (size_t i = 0; i < detector->number_count; i++) {
        uint32_t index = detector->of_numbers[i];
        detector->watched[index].block.sum +=
            !isnan(numbers[detector->subjects[index].field->number]);
    }
    size_t size = detector->ids_per_field;
    for (uint32_t first = examples->offsets[row], next, end = examples->offsets[row + 1];
         first < end; first = next) {
        uint16_t category = examples->fields[first];
        for (next = first + 1; next < end && examples->fields[next] == category;)
            next++;
        if (category >= detector->schema->categories || !detector->of_categories[category])
            continue;
        Watched *present = &detector->watched[detector->of_categories[category]],
                *known = present + 1;
        uint64_t key = examples->keys[next - first > 1 ? first + turn % (next - first) : first];
        present->block.sum++;
        known->block.count++;
        known->block.sum += recent_ids_use(detector->ids + category * size, size, key,
                                           (uint16_t)known->clock, !known->signal.is_out);
        known->changes += key != known->last_key;
        known->last_key = key;
    }
}

/* Only the fields of every few records are looked at, which costs less and still shows a large
 * change. */
void detector_add_examples(Detector *detector, const Examples *examples)
{
    Summary *summary = &detector->summary;
    uint64_t stride_mask = detector->negatives > 0.5 ? FIELDS_ONE_IN - 1 : 0;
    for (size_t row = 0; row < examples->count; row++) {
        double records = add_labels(detector, examples->labels + row * examples->label_width);
        if (!((summary->position - summary->block_start) & stride_mask)) {
            if (row + 3 * (stride_mask + 1) < examples->count)
                prefetch_example(examples, row + 3 * (stride_mask + 1));
            if (row + stride_mask + 1 < examples->count)
                prefetch_ids(detector, examples, row + stride_mask + 1);
            add_fields(detector, examples, row, random_mix(summary->position));
        }
        summary->position++;
        summary->block_records += records;
        summary->score_records += records;
        if (summary->block_records >= BLOCK_RECORDS) {
            uint64_t sampled = divide_up(summary->position - summary->block_start, stride_mask + 1);
            close_block(detector, (double)sampled);
        }
    }
}

bool detector_wants_scores(const Detector *detector)
{
    return detector->summary.score_records >= BLOCK_RECORDS;
}

static Block block_of(double count, double mean, double variance)
{
    return (Block){count, count * mean, count * (variance + mean * mean)};
}

/* The log loss is divided by that of predicting the usual rate, so that it follows neither the
 * noise in the count of positives nor a small change of the rate. */
static void add_label_scores(Detector *detector, size_t index, const ScoreSums *sums)
{
    const Summary *summary = &detector->summary;
    double count = summary->score_records, loss = sums->loss / sums->weight;
    if (detector->subjects[index].kind == SIGNAL_TARGET_MEAN) {
        add_block(detector, index + 1, block_of(count, log(loss), 2), summary->scores_start);
        return;
    }
    double usual = detector->watched[index].signal.baseline.mean;
    if (!(usual > 0 && usual < 1))
        return;
    double actual = fmin(sums->actual / sums->weight, 1), variance = usual * (1 - usual);
    double entropy = -actual * log(usual) - (1 - actual) * log1p(-usual);
    double error = (actual - sums->predicted / sums->weight) / variance;
    add_block(detector, index + 1, block_of(count, log(loss / entropy), 0.1 / variance),
              summary->scores_start);
    add_block(detector, index + 2, block_of(count, error, 2 / variance), summary->scores_start);
}

void detector_add_scores(Detector *detector, const ScoreSums *sums)
{
    Summary *summary = &detector->summary;
    if (sums && summary->score_blocks++ >= UNUSED_SCORES)
        for (size_t i = 0; i < detector->schema->labels; i++)
            add_label_scores(detector, detector->of_labels[i], &sums[i]);
    summary->scores_start = summary->position;
    summary->score_records = 0;
    trip_if_out(detector);
}

uint64_t detector_position(const Detector *detector)
{
    return detector->summary.position;
}

uint64_t detector_sound_until(const Detector *detector)
{
    const Summary *summary = &detector->summary;
    if (summary->is_tripped)
        return summary->sound_until;
    uint64_t until = summary->position;
    for (size_t i = 0; i < detector->count; i++) {
        uint64_t next = is_of_model(detector, i) ? summary->scores_start : summary->block_start;
        uint64_t own =
            signal_sound_until(&detector->watched[i].signal, detector->subjects[i].kind, next);
        until = MINIMUM(until, own);
    }
    return until;
}

bool detector_is_suspicious(const Detector *detector)
{
    for (size_t i = 0; i < detector->count; i++)
        if (signal_level(&detector->watched[i].signal) >= SUSPICIOUS)
            return true;
    return false;
}

bool detector_is_tripped(const Detector *detector)
{
    return detector->summary.is_tripped;
}

bool detector_needs_scores(const Detector *detector)
{
    return detector->summary.is_tripped && detector->summary.needs_scores;
}

/* A signal's value in the terms that a user knows. */
static double show_value(SignalKind kind, double value)
{
    if (kind == SIGNAL_PRESENT || kind == SIGNAL_KNOWN)
        return 1 - value;
    return kind == SIGNAL_LOG_LOSS || kind == SIGNAL_SQUARED_ERROR ? exp(value) : value;
}

json_t *detector_describe_trip(const Detector *detector, uint64_t *since, uint64_t *at)
{
    static const char *const NAMES[] = {"label_rate",  "target_mean", "missing", "unseen",
                                        "calibration", "loss",        "loss"};
    const Summary *summary = &detector->summary;
    json_t *causes = json_array();
    for (const Cause *cause = summary->causes; cause < summary->causes + summary->cause_count;
         cause++) {
        Subject subject = detector->subjects[cause->index];
        json_array_append_new(
            causes, json_pack("{ss so so so}", "signal", NAMES[subject.kind], "field",
                              json_text(subject.field->name), "usual",
                              json_measure(show_value(subject.kind, cause->usual)), "recent",
                              json_measure(show_value(subject.kind, cause->recent))));
    }
    *since = summary->since;
    *at = summary->at;
    return causes;
}

bool detector_is_normal(const Detector *detector)
{
    for (size_t i = 0; i < detector->count; i++)
        if (detector->watched[i].signal.is_out)
            return false;
    return !detector_is_suspicious(detector);
}

void detector_resume(Detector *detector)
{
    for (size_t i = 0; i < detector->count; i++)
        signal_clear(&detector->watched[i].signal);
    detector->summary.is_tripped = false;
}

void detector_reset(Detector *detector)
{
    for (Watched *watched = detector->watched; watched < detector->watched + detector->count;
         watched++) {
        watched->signal = (Signal){0};
        watched->known_blocks = 0;
    }
    detector->summary.is_tripped = false;
    detector->summary.score_blocks = 0;
}

void detector_start_over(Detector *detector)
{
    detector_reset(detector);
    memset(detector->ids, 0, count_ids(detector) * sizeof *detector->ids);
}

#include "pipeline/loader/match_inputs.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/loader/content_probe.h"
#include "pipeline/loader/rotation.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A file may be missing for a while as it is moved or compressed. */
enum { MISSING_FILES_KEPT = 64, LISTINGS_BEFORE_FORGETTING = 2 };

/* The kernel dates files by a clock that may be this many milliseconds behind. */
enum { FILE_TIME_LAG = 20 };

typedef struct Matcher {
    Position *position;
    Inputs *inputs;
    const Config *config;
    InputState **states; /* one for each input */
    size_t unmatched;
    bool follow;
} Matcher;

typedef enum MatchKey { BY_VERSION, BY_FILE, BY_STAMP, BY_IDENTITY, BY_NAME } MatchKey;

/* NULL if it has no such key. */
static char *key_text(MatchKey by, const char *identity, const char *name, uint64_t stamp,
                      uint64_t file)
{
    switch (by) {
    case BY_VERSION: return stamp ? string_format("%" PRIx64 " %s", stamp, identity) : NULL;
    case BY_FILE: return file ? string_format("%" PRIx64, file) : NULL;
    case BY_STAMP: return stamp ? string_format("%" PRIx64, stamp) : NULL;
    case BY_IDENTITY: return string_copy(identity);
    default: return string_copy(name);
    }
}

static void add_to_index(json_t *index, const char *key, size_t number)
{
    if (!json_object_get(index, key))
        json_object_set_new_nocheck(index, key, json_array());
    json_array_append_new(json_object_get(index, key), json_count(number));
}

static size_t number_at(const json_t *list, size_t at)
{
    return (size_t)json_integer_value(json_array_get(list, at));
}

/* Maps each value of this key to the indexes of the unmatched states that have it, in order. */
static json_t *index_states(const Position *position, MatchKey by)
{
    json_t *index = json_object();
    for (size_t i = 0; i < position->input_count; i++) {
        const InputState *state = position->input_states[i];
        if (state->slot != SIZE_MAX || state->is_forgotten ||
            (state->is_replaced && by >= BY_IDENTITY))
            continue;
        char *key = key_text(by, state->identity, state->name, state->epoch_states[AHEAD].stamp,
                             state->file);
        if (key)
            add_to_index(index, key, i);
        free(key);
    }
    return index;
}

/* The first part of which something has been read, or NULL. */
static PartitionState *first_read_part(const InputState *state)
{
    for (size_t i = 0; i < state->partition_count; i++)
        if (state->partitions[i]->cursors[AHEAD].bytes)
            return state->partitions[i];
    return NULL;
}

/* True also if nothing of the state has been read. */
static bool has_content(const Matcher *matcher, const Input *input, const InputState *state,
                        ProbeDepth depth)
{
    const PartitionState *part = first_read_part(state);
    if (!part || input->stamp == state->epoch_states[AHEAD].stamp)
        return true;
    char *name = content_probe(input, matcher->config, part->name, &part->cursors[AHEAD], depth);
    bool is_same = name;
    free(name);
    return is_same;
}

static void take_as_trained(Position *position, InputState *state, const Input *input)
{
    state->epoch_states[AHEAD].open = false;
    state->epoch_states[AHEAD].stamp = input->stamp;
    position_touch(position, state, NULL);
}

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static void assign(Matcher *matcher, size_t slot, InputState *state)
{
    Input *input = &matcher->inputs->items[slot];
    matcher->states[slot] = state;
    matcher->unmatched--;
    state->slot = slot;
    state->listings_missed = 0;
    if (strcmp(state->identity, input->identity) != 0 && state->epoch_states[AHEAD].passes)
        log_info("taking %s for what was %s", input->identity, state->identity);
    position_set_input(matcher->position, state, input);
    if (state->first_identity &&
        strcmp(base_name(state->first_identity), base_name(state->identity)) != 0)
        input->may_grow = false;
    if (state->is_copy && state->epoch_states[AHEAD].stamp != input->stamp)
        take_as_trained(matcher->position, state, input);
}

/* A log that was rotated out of sight leaves a new file under its name. */
static bool is_replaced_by(const Matcher *matcher, const Input *input, const InputState *state)
{
    return matcher->follow && input->size && !state->epoch_states[AHEAD].open &&
           !has_content(matcher, input, state, PROBE_HEAD);
}

static bool is_match(Matcher *matcher, MatchKey by, const Input *input, InputState *state)
{
    if (by == BY_FILE)
        return strcmp(input->identity, state->identity) != 0 &&
               has_content(matcher, input, state, PROBE_ALL);
    if (by < BY_IDENTITY || !is_replaced_by(matcher, input, state))
        return true;
    log_info("%s has other content now, so it is trained as a new file", input->name);
    position_mark_replaced(matcher->position, state);
    return false;
}

static void match_by(Matcher *matcher, MatchKey by)
{
    json_t *index = matcher->unmatched ? index_states(matcher->position, by) : NULL;
    for (size_t i = 0; json_object_size(index) && i < matcher->inputs->count; i++) {
        const Input *input = &matcher->inputs->items[i];
        if (matcher->states[i])
            continue;
        char *key = key_text(by, input->identity, input->name, input->stamp, input->file);
        json_t *candidates = key ? json_object_get(index, key) : NULL;
        free(key);
        for (size_t at = 0; at < json_array_size(candidates); at++) {
            InputState *state = matcher->position->input_states[number_at(candidates, at)];
            if (is_match(matcher, by, input, state)) {
                assign(matcher, i, state);
                json_array_remove(candidates, at);
                break;
            }
        }
    }
    json_decref(index);
}

/* What rule 4 looks up. */
typedef struct NameIndex {
    json_t *states;           /* by their present and first identities, if they have records */
    json_t *rotated_states;   /* the same that are rotated logs, by the log's identity */
    json_t *unmatched_states; /* by identity */
    json_t *unmatched_inputs; /* likewise */
} NameIndex;

static NameIndex index_names(const Matcher *matcher)
{
    const Position *position = matcher->position;
    NameIndex found = {json_object(), json_object(), index_states(position, BY_IDENTITY),
                       json_object()};
    for (size_t i = 0; i < position->input_count; i++) {
        const InputState *state = position->input_states[i];
        bool has_records = state->epoch_states[AHEAD].taken && first_read_part(state);
        if (state->is_forgotten || !(has_records || state->is_in_window))
            continue;
        char *stem = string_slice(state->identity, rotation_stem_size(state->identity));
        if (has_records && strcmp(stem, state->identity) != 0)
            add_to_index(found.rotated_states, stem, i);
        free(stem);
        add_to_index(found.states, state->identity, i);
        if (state->first_identity)
            add_to_index(found.states, state->first_identity, i);
    }
    for (size_t i = 0; i < matcher->inputs->count; i++)
        if (!matcher->states[i])
            add_to_index(found.unmatched_inputs, matcher->inputs->items[i].identity, i);
    return found;
}

/* The input that has the state's identity and content, or NULL. */
static const Input *find_original(const Matcher *matcher, const NameIndex *names,
                                  const InputState *state)
{
    if (state->slot != SIZE_MAX)
        return &matcher->inputs->items[state->slot];
    const json_t *slots = json_object_get(names->unmatched_inputs, state->identity);
    if (!slots || state->is_replaced || matcher->states[number_at(slots, 0)])
        return NULL;
    const Input *input = &matcher->inputs->items[number_at(slots, 0)];
    return has_content(matcher, input, state, PROBE_ALL) ? input : NULL;
}

static bool continues_own_state(const Matcher *matcher, const NameIndex *names, const Input *input)
{
    const json_t *own = json_object_get(names->unmatched_states, input->identity);
    const InputState *state = own ? matcher->position->input_states[number_at(own, 0)] : NULL;
    return state && state->slot == SIZE_MAX && first_read_part(state) &&
           has_content(matcher, input, state, PROBE_ALL);
}

/* Of an input that only the saved shuffle window has read, no content is known yet. It is taken to
 * have moved if its name is another file's now, and the window's checksum then verifies that. */
static bool try_window_input(Matcher *matcher, const NameIndex *names, size_t slot,
                             InputState *state)
{
    const json_t *slots = json_object_get(names->unmatched_inputs, state->identity);
    if (state->slot != SIZE_MAX ||
        (slots && matcher->inputs->items[number_at(slots, 0)].file == state->file))
        return false;
    assign(matcher, slot, state);
    return true;
}

/* Returns whether the input has been matched. */
static bool try_earlier_name(Matcher *matcher, const NameIndex *names, size_t slot,
                             InputState *state, bool may_be_copy)
{
    const Input *input = &matcher->inputs->items[slot];
    const PartitionState *part = first_read_part(state);
    if (!part)
        return try_window_input(matcher, names, slot, state);
    if (state->slot != SIZE_MAX && (input->is_optional || !may_be_copy))
        return false;
    char *part_name = content_probe(input, matcher->config, NULL, &part->cursors[AHEAD], PROBE_ALL);
    if (!part_name || continues_own_state(matcher, names, input)) {
        free(part_name);
        return false;
    }
    const Input *original = find_original(matcher, names, state);
    const EpochState *epoch_state = &state->epoch_states[AHEAD];
    bool is_read_elsewhere = state->is_copy || (state->is_divided && !input->end);
    if (original) {
        is_read_elsewhere |= epoch_state->open || original->stamp != epoch_state->stamp;
        log_info("%s is a copy of %s, whose records are trained once", input->name, original->name);
        state = position_copy_input(matcher->position, state, input);
    }
    if (is_read_elsewhere)
        position_mark_copy(matcher->position, state);
    position_rename_partition(matcher->position, first_read_part(state), part_name);
    free(part_name);
    assign(matcher, slot, state);
    return true;
}

/* Tries the states that `index` lists under the first `size` bytes of the input's identity. */
static bool try_stem(Matcher *matcher, const NameIndex *names, const json_t *index, size_t slot,
                     size_t size)
{
    char *stem = string_slice(matcher->inputs->items[slot].identity, size);
    const json_t *states = json_object_get(index, stem);
    free(stem);
    for (size_t at = 0; at < json_array_size(states); at++)
        if (try_earlier_name(matcher, names, slot,
                             matcher->position->input_states[number_at(states, at)],
                             index == names->states))
            return true;
    return false;
}

static void match_suffixed_input(Matcher *matcher, const NameIndex *names, size_t slot)
{
    const char *identity = matcher->inputs->items[slot].identity, *base = base_name(identity);
    for (size_t size = strlen(identity); identity + --size > base;)
        if (strchr(".-_~", identity[size]) && try_stem(matcher, names, names->states, slot, size))
            return;
    /* One rotation may renumber app.log.1 and compress it. */
    size_t uncompressed = rotation_uncompressed_size(identity), stem = rotation_stem_size(identity);
    if (identity[uncompressed] && identity[stem] == '.' && stem < uncompressed)
        try_stem(matcher, names, names->rotated_states, slot, stem);
}

static void match_by_suffix(Matcher *matcher)
{
    if (!matcher->unmatched)
        return;
    NameIndex names = index_names(matcher);
    for (size_t i = 0; json_object_size(names.states) && i < matcher->inputs->count; i++) {
        const Input *input = &matcher->inputs->items[i];
        if (!matcher->states[i] && input->size && !input->first && !input->is_being_written)
            match_suffixed_input(matcher, &names, i);
    }
    json_decref(names.states);
    json_decref(names.rotated_states);
    json_decref(names.unmatched_states);
    json_decref(names.unmatched_inputs);
}

static void add_new_inputs(Matcher *matcher)
{
    Inputs *inputs = matcher->inputs;
    size_t kept = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        Input *input = &inputs->items[i];
        if (!matcher->states[i] && (input->is_optional || input->is_being_written)) {
            input_free(input);
            continue;
        }
        if (!matcher->states[i])
            assign(matcher, i, position_add_input(matcher->position, input->identity, input->name));
        inputs->items[kept] = *input;
        matcher->states[kept] = matcher->states[i];
        matcher->states[kept]->slot = kept;
        kept++;
    }
    inputs->count = kept;
}

/* Such a log may have been written and rotated without ever having been read. */
static bool is_newly_rotated(const Position *position, const Input *input)
{
    return input->written_at + FILE_TIME_LAG > position->followed_since &&
           rotation_stem_size(input->name) < rotation_uncompressed_size(input->name);
}

InputState **match_inputs(Position *position, Inputs *inputs, const Config *config, bool follow)
{
    InputState **states = memory_allocate(inputs->count, sizeof(InputState *));
    Matcher matcher = {position, inputs, config, states, inputs->count, follow};
    position_free_forgotten(position);
    for (size_t i = 0; i < position->input_count; i++)
        position->input_states[i]->slot = SIZE_MAX;
    for (Input *input = inputs->items; input < inputs->items + inputs->count; input++)
        input->is_optional &= !is_newly_rotated(position, input);
    match_by(&matcher, BY_VERSION);
    match_by(&matcher, BY_FILE);
    match_by(&matcher, BY_STAMP);
    match_by_suffix(&matcher);
    match_by(&matcher, BY_IDENTITY);
    match_by(&matcher, BY_NAME);
    add_new_inputs(&matcher);
    return states;
}

/* A folder that lists nothing at all may be on a disk that is not mounted. */
static bool is_missing(const InputState *state, const Inputs *inputs)
{
    const EpochState *epoch_state = &state->epoch_states[AHEAD];
    if (state->slot != SIZE_MAX || state->is_forgotten || *state->identity != '/' ||
        (epoch_state->open && !epoch_state->abandoned))
        return false;
    for (size_t i = 0; i < inputs->empty_places.count; i++) {
        const char *place = inputs->empty_places.items[i];
        if (!strncmp(state->name, place, strlen(place)))
            return false;
    }
    return state->is_replaced || !identity_has_file(state->identity);
}

static int compare_absences(const void *one, const void *other)
{
    const InputState *a = *(InputState *const *)one, *b = *(InputState *const *)other;
    if (a->listings_missed != b->listings_missed)
        return a->listings_missed < b->listings_missed ? -1 : 1;
    return (a->index < b->index) - (a->index > b->index);
}

void match_forget_missing(Position *position, const Inputs *inputs, bool is_first_listing)
{
    InputState **missing = memory_allocate(position->input_count, sizeof(InputState *));
    size_t count = 0;
    for (size_t i = 0; i < position->input_count; i++) {
        InputState *state = position->input_states[i];
        if (state == position->totals[AHEAD].last || !is_missing(state, inputs))
            continue;
        state->listings_missed += is_first_listing ? LISTINGS_BEFORE_FORGETTING : 1;
        missing[count++] = state;
    }
    qsort((void *)missing, count, sizeof(InputState *), compare_absences);
    for (size_t i = MISSING_FILES_KEPT; i < count; i++)
        if (missing[i]->listings_missed >= LISTINGS_BEFORE_FORGETTING) {
            missing[i]->is_forgotten = true;
            position_touch(position, missing[i], NULL);
        }
    free((void *)missing);
}

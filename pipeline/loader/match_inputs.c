#include "pipeline/loader/match_inputs.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/loader/content_probe.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A file may be missing for a while as it is moved or compressed. */
enum { MISSING_FILES_KEPT = 64, LISTINGS_BEFORE_FORGETTING = 2 };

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
    input->may_grow &= !state->first_identity;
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
typedef struct Namesakes {
    json_t *states;           /* by their present and first identities, if they have records */
    json_t *unmatched_states; /* by identity */
    json_t *unmatched_inputs; /* likewise */
} Namesakes;

static Namesakes find_namesakes(const Matcher *matcher)
{
    const Position *position = matcher->position;
    Namesakes found = {json_object(), index_states(position, BY_IDENTITY), json_object()};
    for (size_t i = 0; i < position->input_count; i++) {
        const InputState *state = position->input_states[i];
        if (state->is_forgotten || !state->epoch_states[AHEAD].taken || !first_read_part(state))
            continue;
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
static const Input *find_original(const Matcher *matcher, const Namesakes *namesakes,
                                  const InputState *state)
{
    if (state->slot != SIZE_MAX)
        return &matcher->inputs->items[state->slot];
    const json_t *slots = json_object_get(namesakes->unmatched_inputs, state->identity);
    if (!slots || state->is_replaced || matcher->states[number_at(slots, 0)])
        return NULL;
    const Input *input = &matcher->inputs->items[number_at(slots, 0)];
    return has_content(matcher, input, state, PROBE_ALL) ? input : NULL;
}

static bool continues_own_state(const Matcher *matcher, const Namesakes *namesakes,
                                const Input *input)
{
    const json_t *own = json_object_get(namesakes->unmatched_states, input->identity);
    const InputState *state = own ? matcher->position->input_states[number_at(own, 0)] : NULL;
    return state && state->slot == SIZE_MAX && first_read_part(state) &&
           has_content(matcher, input, state, PROBE_ALL);
}

static void take_as_trained(Position *position, InputState *state, const Input *input)
{
    state->epoch_states[AHEAD].open = false;
    state->epoch_states[AHEAD].stamp = input->stamp;
    position_touch(position, state, NULL);
}

/* Returns whether the input has been matched. */
static bool try_namesake(Matcher *matcher, const Namesakes *namesakes, size_t slot,
                         InputState *state)
{
    const Input *input = &matcher->inputs->items[slot];
    if (input->is_optional && state->slot != SIZE_MAX)
        return false;
    const PartitionState *part = first_read_part(state);
    char *part_name = content_probe(input, matcher->config, NULL, &part->cursors[AHEAD], PROBE_ALL);
    if (!part_name || continues_own_state(matcher, namesakes, input)) {
        free(part_name);
        return false;
    }
    const Input *original = find_original(matcher, namesakes, state);
    const EpochState *epoch_state = &state->epoch_states[AHEAD];
    bool is_read_elsewhere = state->is_divided && !input->end;
    if (original) {
        is_read_elsewhere |= epoch_state->open || original->stamp != epoch_state->stamp;
        log_info("%s is a copy of %s, whose records are trained once", input->name, original->name);
        state = position_copy_input(matcher->position, state, input);
    }
    position_rename_partition(matcher->position, first_read_part(state), part_name);
    free(part_name);
    assign(matcher, slot, state);
    if (is_read_elsewhere)
        take_as_trained(matcher->position, state, input);
    return true;
}

static void match_suffixed_input(Matcher *matcher, const Namesakes *namesakes, size_t slot)
{
    const char *identity = matcher->inputs->items[slot].identity, *slash = strrchr(identity, '/');
    for (size_t size = strlen(identity); slash && identity + --size > slash;) {
        if (!strchr(".-_~", identity[size]))
            continue;
        char *stem = string_slice(identity, size);
        const json_t *states = json_object_get(namesakes->states, stem);
        free(stem);
        for (size_t at = 0; at < json_array_size(states); at++)
            if (try_namesake(matcher, namesakes, slot,
                             matcher->position->input_states[number_at(states, at)]))
                return;
    }
}

static void match_by_suffix(Matcher *matcher)
{
    if (!matcher->unmatched)
        return;
    Namesakes namesakes = find_namesakes(matcher);
    for (size_t i = 0; json_object_size(namesakes.states) && i < matcher->inputs->count; i++) {
        const Input *input = &matcher->inputs->items[i];
        if (!matcher->states[i] && input->size && !input->first)
            match_suffixed_input(matcher, &namesakes, i);
    }
    json_decref(namesakes.states);
    json_decref(namesakes.unmatched_states);
    json_decref(namesakes.unmatched_inputs);
}

static void add_new_inputs(Matcher *matcher)
{
    Inputs *inputs = matcher->inputs;
    size_t kept = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        Input *input = &inputs->items[i];
        if (!matcher->states[i] && input->is_optional) {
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

InputState **match_inputs(Position *position, Inputs *inputs, const Config *config, bool follow)
{
    InputState **states = memory_allocate(inputs->count, sizeof(InputState *));
    Matcher matcher = {position, inputs, config, states, inputs->count, follow};
    position_free_forgotten(position);
    for (size_t i = 0; i < position->input_count; i++)
        position->input_states[i]->slot = SIZE_MAX;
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

#include "pipeline/loader/position.h"

#include "pipeline/base/memory.h"
#include "pipeline/loader/known_schemas.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION = 1 };

InputState *position_add_input(Position *position, const char *identity, const char *name)
{
    InputState *state = memory_allocate(1, sizeof *state);
    *state = (InputState){.identity = string_copy(identity), .name = string_copy(name)};
    pthread_mutex_lock(&position->lock);
    ARRAY_RESERVE(position->input_states, position->input_capacity, position->input_count + 1);
    position->input_states[state->index = position->input_count++] = state;
    pthread_mutex_unlock(&position->lock);
    return state;
}

void position_set_input(Position *position, InputState *state, const Input *input)
{
    pthread_mutex_lock(&position->lock);
    if (strcmp(state->identity, input->identity) != 0) {
        if (state->first_identity)
            free(state->identity);
        else
            state->first_identity = state->identity;
        free(state->name);
        state->identity = string_copy(input->identity);
        state->name = string_copy(input->name);
    }
    state->file = input->file;
    state->is_divided = input->end;
    state->is_replaced = false;
    pthread_mutex_unlock(&position->lock);
}

void position_mark_replaced(Position *position, InputState *state)
{
    pthread_mutex_lock(&position->lock);
    state->is_replaced = true;
    pthread_mutex_unlock(&position->lock);
}

void position_mark_copy(Position *position, InputState *state)
{
    pthread_mutex_lock(&position->lock);
    state->is_copy = true;
    pthread_mutex_unlock(&position->lock);
}

void position_rename_partition(Position *position, PartitionState *partition, const char *name)
{
    pthread_mutex_lock(&position->lock);
    free(partition->name);
    partition->name = string_copy(name);
    pthread_mutex_unlock(&position->lock);
}

InputState *position_copy_input(Position *position, const InputState *original, const Input *input)
{
    InputState *copy = position_add_input(position, input->identity, input->name);
    copy->epoch_states[AHEAD] = original->epoch_states[AHEAD];
    position_touch(position, copy, NULL);
    for (size_t i = 0; i < original->partition_count; i++) {
        PartitionState *partition =
            position_add_partition(position, copy, original->partitions[i]->name);
        partition->cursors[AHEAD] = original->partitions[i]->cursors[AHEAD];
        position_touch(position, NULL, partition);
    }
    return copy;
}

static void free_input(InputState *state)
{
    for (size_t i = 0; i < state->partition_count; i++) {
        free(state->partitions[i]->name);
        free(state->partitions[i]);
    }
    free((void *)state->partitions);
    free(state->identity);
    free(state->first_identity);
    free(state->name);
    free(state);
}

void position_free_forgotten(Position *position)
{
    size_t kept = 0;
    pthread_mutex_lock(&position->lock);
    for (size_t i = 0; i < position->input_count; i++) {
        InputState *state = position->input_states[i];
        if (state->is_released)
            free_input(state);
        else
            position->input_states[state->index = kept++] = state;
    }
    position->input_count = kept;
    pthread_mutex_unlock(&position->lock);
}

PartitionState *position_add_partition(Position *position, InputState *state, const char *name)
{
    PartitionState *partition = memory_allocate(1, sizeof *partition);
    partition->name = string_copy(name);
    partition->available = NOTHING_AVAILABLE;
    pthread_mutex_lock(&position->lock);
    ARRAY_RESERVE(state->partitions, state->partition_capacity, state->partition_count + 1);
    state->partitions[state->partition_count++] = partition;
    pthread_mutex_unlock(&position->lock);
    return partition;
}

static void add_move(Advance *advance, Move move)
{
    ARRAY_RESERVE(advance->moves, advance->move_capacity, advance->move_count + 1);
    advance->moves[advance->move_count++] = move;
}

void position_touch(Position *position, InputState *state, PartitionState *partition)
{
    if (state && !state->moved) {
        state->moved = true;
        add_move(&position->moved, (Move){.input_state = state});
    }
    if (partition && !partition->moved) {
        partition->moved = true;
        add_move(&position->moved, (Move){.partition_state = partition});
    }
}

void position_cut(Position *position, Advance *advance)
{
    for (size_t i = 0; i < position->moved.move_count; i++) {
        Move move = position->moved.moves[i];
        if (move.input_state) {
            move.epoch_state = move.input_state->epoch_states[AHEAD];
            move.forgets_input = move.input_state->is_forgotten;
            move.input_state->moved = false;
        } else {
            move.cursor = move.partition_state->cursors[AHEAD];
            move.partition_state->moved = false;
        }
        add_move(advance, move);
    }
    advance->opens_partition |= position->moved.opens_partition;
    position->moved.opens_partition = false;
    position->moved.move_count = 0;
    advance->totals = position->totals[AHEAD];
    value_counts_add(&advance->values, &position->moved.values);
    value_counts_clear(&position->moved.values);
    feature_changes_move(&advance->features, &position->moved.features);
}

void window_copy(Window *to, const Window *from)
{
    ARRAY_RESERVE(to->runs, to->run_capacity, from->run_count);
    Window copy = *from;
    copy.runs = to->runs;
    copy.run_capacity = to->run_capacity;
    for (size_t i = 0; i < from->run_count; i++)
        copy.runs[i] = from->runs[i];
    *to = copy;
}

void position_apply(Position *position, const Advance *advance)
{
    for (size_t i = 0; i < advance->move_count; i++) {
        const Move *move = &advance->moves[i];
        if (move->input_state)
            move->input_state->epoch_states[TRAINED] = move->epoch_state;
        else
            move->partition_state->cursors[TRAINED] = move->cursor;
    }
    for (size_t i = 0; i < advance->move_count; i++)
        if (advance->moves[i].forgets_input)
            advance->moves[i].input_state->is_released = true;
    if (advance->move_count)
        position->totals[TRAINED] = advance->totals;
    if (advance->new_window)
        window_copy(&position->window, &advance->window);
    position->window.emitted = advance->window.emitted;
    value_counts_add(&position->values, &advance->values);
}

void advance_free(Advance *advance)
{
    free(advance->moves);
    free(advance->window.runs);
    value_counts_free(&advance->values);
    feature_changes_free(&advance->features);
}

static json_t *save_last_message(const LastMessage *last)
{
    if (!last->hash)
        return NULL;
    return json_pack("{so so so}", "offset", json_count((uint64_t)last->offset), "hash",
                     json_bits(last->hash), "time", json_time(last->time));
}

static LastMessage load_last_message(const json_t *saved)
{
    return (LastMessage){(int64_t)json_get_count(saved, "offset"), json_get_bits(saved, "hash"),
                         json_get_time(saved, "time")};
}

static json_t *save_format(const SavedFormat *format)
{
    if (!*format->name)
        return NULL;
    uint64_t bytes;
    memcpy(&bytes, format->separator.text, sizeof bytes);
    return json_pack("{ss so}", "name", format->name, "separator", json_count(bytes));
}

static SavedFormat load_format(const json_t *saved)
{
    SavedFormat format = {0};
    memcpy(format.separator.text, &(uint64_t){json_get_count(saved, "separator")},
           LONGEST_SEPARATOR);
    snprintf(format.name, sizeof format.name, "%s", json_get_string(saved, "name"));
    return format;
}

static json_t *save_partition(const PartitionState *partition)
{
    const Cursor *cursor = &partition->cursors[TRAINED];
    return json_pack("{so so so so so so so so so sb sb so* so* so* so* so*}", "name",
                     json_text(partition->name), "bytes", json_count(cursor->bytes), "checksum",
                     json_bits(cursor->checksum), "lines", json_count(cursor->lines), "spans",
                     json_count(cursor->spans), "anchor", json_count(cursor->anchor), "within",
                     json_count(cursor->within), "stamp", json_bits(cursor->stamp), "skip",
                     json_count(cursor->skip), "started", cursor->started, "finished",
                     cursor->finished, "head", cursor->head ? json_bits(cursor->head) : NULL,
                     "cluster", cursor->cluster ? json_bits(cursor->cluster) : NULL, "last_message",
                     save_last_message(&cursor->last), "format", save_format(&cursor->format),
                     "clock", event_clock_save(&cursor->clock));
}

static void load_partition(Position *position, InputState *state, const json_t *saved)
{
    char *name = json_copy_text(json_object_get(saved, "name"));
    PartitionState *partition = position_add_partition(position, state, name);
    partition->cursors[AHEAD] = partition->cursors[TRAINED] =
        (Cursor){.bytes = json_get_count(saved, "bytes"),
                 .checksum = json_get_bits(saved, "checksum"),
                 .head = json_get_bits(saved, "head"),
                 .lines = json_get_count(saved, "lines"),
                 .spans = json_get_count(saved, "spans"),
                 .anchor = json_get_count(saved, "anchor"),
                 .within = json_get_count(saved, "within"),
                 .stamp = json_get_bits(saved, "stamp"),
                 .skip = (uint32_t)json_get_count(saved, "skip"),
                 .started = json_is_true(json_object_get(saved, "started")),
                 .finished = json_is_true(json_object_get(saved, "finished")),
                 .cluster = json_get_bits(saved, "cluster"),
                 .last = load_last_message(json_object_get(saved, "last_message")),
                 .format = load_format(json_object_get(saved, "format")),
                 .clock = event_clock_load(json_object_get(saved, "clock"))};
    free(name);
}

/* For each input, the list of its runs in the shuffle window, or NULL. */
static json_t **save_runs(const Position *position)
{
    json_t **lists = memory_allocate(position->input_count, sizeof(json_t *));
    for (size_t i = 0; i < position->window.run_count; i++) {
        const Run *run = &position->window.runs[i];
        json_t **list = &lists[run->input_state->index];
        *list = *list ? *list : json_array();
        json_array_append_new(*list, json_pack("{so so so sb}", "order", json_count(i), "pass",
                                               json_count(run->pass), "count",
                                               json_count(run->count), "ended", run->ended));
    }
    return lists;
}

static json_t *save_input(const Position *position, const InputState *state, json_t *runs)
{
    const EpochState *epoch_state = &state->epoch_states[TRAINED];
    json_t *parts = json_array();
    for (size_t i = 0; i < state->partition_count; i++)
        if (state->partitions[i]->cursors[TRAINED].started)
            json_array_append_new(parts, save_partition(state->partitions[i]));
    return json_pack(
        "{sb so so so so so sb sb sb so so so* so* so* so* so* so so}", "shared", state->is_shared,
        "identity", json_text(state->identity), "name", json_text(state->name), "passes",
        json_count(epoch_state->passes), "taken", json_count(epoch_state->taken), "stamp",
        json_bits(epoch_state->stamp), "open", epoch_state->open, "shelved", epoch_state->abandoned,
        "last", position->totals[TRAINED].last == state, "parts", parts, "window_runs",
        runs ? json_incref(runs) : json_array(), "file",
        state->file ? json_bits(state->file) : NULL, "first_identity",
        state->first_identity ? json_text(state->first_identity) : NULL, "divided",
        state->is_divided ? json_true() : NULL, "replaced", state->is_replaced ? json_true() : NULL,
        "copy", state->is_copy ? json_true() : NULL, "bad", json_count(epoch_state->bad),
        "most_bad", json_count(epoch_state->most_bad));
}

static void load_input(Position *position, const json_t *saved)
{
    char *identity = json_copy_text(json_object_get(saved, "identity"));
    char *name = json_copy_text(json_object_get(saved, "name"));
    InputState *state = position_add_input(position, identity, name);
    free(identity);
    free(name);
    if (json_object_get(saved, "first_identity"))
        state->first_identity = json_copy_text(json_object_get(saved, "first_identity"));
    state->file = json_get_bits(saved, "file");
    state->is_divided = json_is_true(json_object_get(saved, "divided"));
    state->is_copy = json_is_true(json_object_get(saved, "copy"));
    state->is_in_window = json_array_size(json_object_get(saved, "window_runs"));
    state->is_replaced = json_is_true(json_object_get(saved, "replaced"));
    state->epoch_states[AHEAD] = state->epoch_states[TRAINED] =
        (EpochState){.passes = json_get_count(saved, "passes"),
                     .taken = json_get_count(saved, "taken"),
                     .stamp = json_get_bits(saved, "stamp"),
                     .bad = json_get_count(saved, "bad"),
                     .most_bad = json_get_count(saved, "most_bad"),
                     .open = json_is_true(json_object_get(saved, "open")),
                     .abandoned = json_is_true(json_object_get(saved, "shelved"))};
    if (json_is_true(json_object_get(saved, "last")))
        position->totals[TRAINED].last = state;

    const json_t *parts = json_object_get(saved, "parts"),
                 *runs = json_object_get(saved, "window_runs");
    for (size_t i = 0; i < json_array_size(parts); i++)
        load_partition(position, state, json_array_get(parts, i));
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        if (json_get_count(run, "order") < position->window.run_count)
            position->window.runs[json_get_count(run, "order")] =
                (Run){state, json_get_count(run, "pass"), json_get_count(run, "count"),
                      json_is_true(json_object_get(run, "ended"))};
    }
}

json_t *position_save(Position *position)
{
    json_t *names = json_array(), *inputs = json_array();
    pthread_mutex_lock(&position->lock);
    for (size_t i = 0; i < position->names.count; i++)
        json_array_append_new(names, json_text(position->names.items[i]));
    json_t **runs = save_runs(position);
    for (size_t i = 0; i < position->input_count; i++) {
        const InputState *state = position->input_states[i];
        if (!state->is_foreign && !state->is_released &&
            (state->epoch_states[TRAINED].passes || runs[i]))
            json_array_append_new(inputs, save_input(position, state, runs[i]));
        json_decref(runs[i]);
    }
    free((void *)runs);
    pthread_mutex_unlock(&position->lock);

    const Window *window = &position->window;
    const Totals *totals = &position->totals[TRAINED];
    json_t *saved = json_pack(
        "{si so* so so so so so so* so s{so so so so sb sb}}", "version", VERSION, "followed_since",
        position->followed_since ? json_time(position->followed_since) : NULL, "split_size",
        json_count(position->split_size), "names", names, "records", json_count(totals->records),
        "bad", json_count(totals->bad), "outliers", json_count(totals->outliers), "clock",
        event_clock_save(&totals->clock), "inputs", inputs, "window", "runs",
        json_count(window->run_count), "seed", json_bits(window->seed), "checksum",
        json_bits(window->checksum), "emitted", json_count(window->emitted), "ends_batch",
        window->ends_batch, "ends_epoch", window->ends_epoch);
    if (window->run_count && window->label_checksum)
        json_object_set_new(json_object_get(saved, "window"), "label_checksum",
                            json_bits(window->label_checksum));
    drops_save(totals->dropped, true, saved);
    return saved;
}

static size_t find_by(const json_t *list, const char *key, const json_t *like)
{
    size_t at = 0;
    while (at < json_array_size(list) &&
           !json_equal(json_object_get(json_array_get(list, at), key), json_object_get(like, key)))
        at++;
    return at;
}

/* Every trainer knows where each partition starts, but only the trainer that reads a partition
 * knows its current offset. */
static void merge_parts(json_t *parts, const json_t *others, Partition assigned, bool is_joined)
{
    for (size_t i = 0; i < json_array_size(others); i++) {
        json_t *part = json_array_get(others, i);
        size_t at = find_by(parts, "name", part);
        if (at == json_array_size(parts))
            json_array_append(parts, part);
        else if (part_is_own(assigned, json_get_string(part, "name"), is_joined))
            json_array_set(parts, at, part);
    }
}

static void merge_clock(json_t *saved, json_t *clock, uint32_t rank)
{
    if (!clock)
        return;
    if (!json_object_get(saved, "other_clocks"))
        json_object_set_new(saved, "other_clocks", json_array());
    json_t *clocks = json_object_get(saved, "other_clocks");
    while (json_array_size(clocks) < rank)
        json_array_append_new(clocks, json_null());
    json_array_set(clocks, rank - 1, clock);
}

void position_become_follower(Position *position, uint32_t rank)
{
    EventClock clock = event_clock_load(json_array_get(position->other_clocks, rank - 1));
    position->totals[AHEAD] = position->totals[TRAINED] = (Totals){.clock = clock};
    position->window.run_count = position->window.emitted = 0;
    value_counts_clear(&position->values);
}

void position_merge(json_t *saved, const json_t *other, Partition assigned, bool is_joined)
{
    merge_clock(saved, json_object_get(other, "clock"), assigned.rank);
    for (const char *const *key =
             (const char *const[]){"records", "bad", "outliers", DROP_KEYS[DROP_UNLABELLED],
                                   DROP_KEYS[DROP_FILTERED], DROP_KEYS[DROP_EMPTY], NULL};
         *key; key++)
        json_object_set_new(saved, *key,
                            json_count(json_get_count(saved, *key) + json_get_count(other, *key)));
    known_schemas_merge(saved, other);
    value_counts_merge_saved(json_object_get(saved, "values"), json_object_get(other, "values"));
    json_t *inputs = json_object_get(saved, "inputs"), *others = json_object_get(other, "inputs");
    for (size_t i = 0; i < json_array_size(others); i++) {
        json_t *state = json_array_get(others, i);
        json_t *same = json_is_true(json_object_get(state, "shared"))
                           ? json_array_get(inputs, find_by(inputs, "shared", state))
                           : NULL;
        if (same)
            merge_parts(json_object_get(same, "parts"), json_object_get(state, "parts"), assigned,
                        is_joined);
        else
            json_array_append(inputs, state);
    }
}

static bool load(Position *position, const json_t *saved)
{
    const json_t *names = json_object_get(saved, "names"),
                 *inputs = json_object_get(saved, "inputs");
    const json_t *window = json_object_get(saved, "window");
    size_t runs = 0;
    for (size_t i = 0; i < json_array_size(inputs); i++)
        runs += json_array_size(json_object_get(json_array_get(inputs, i), "window_runs"));
    position->window = (Window){memory_allocate(runs, sizeof(Run)),
                                runs,
                                runs,
                                json_get_bits(window, "seed"),
                                json_get_bits(window, "checksum"),
                                json_get_count(window, "emitted"),
                                json_is_true(json_object_get(window, "ends_batch")),
                                json_is_true(json_object_get(window, "ends_epoch")),
                                json_get_bits(window, "label_checksum")};
    position->totals[TRAINED] = (Totals){json_get_count(saved, "records"),
                                         json_get_count(saved, "bad"),
                                         json_get_count(saved, "outliers"),
                                         {0},
                                         event_clock_load(json_object_get(saved, "clock")),
                                         NULL};
    for (Drop why = 0; why < DROPS; why++)
        position->totals[TRAINED].dropped[why] = json_get_count(saved, DROP_KEYS[why]);
    position->other_clocks = json_deep_copy(json_object_get(saved, "other_clocks"));
    for (size_t i = 0; i < json_array_size(names); i++) {
        char *name = json_copy_text(json_array_get(names, i));
        strings_add(&position->names, name);
        free(name);
    }
    for (size_t i = 0; i < json_array_size(inputs); i++)
        load_input(position, json_array_get(inputs, i));
    position->totals[AHEAD] = position->totals[TRAINED];
    position->followed_since = json_get_time(saved, "followed_since");
    position->split_size = json_get_count(saved, "split_size");
    for (size_t i = 0; i < runs; i++)
        if (!position->window.runs[i].input_state)
            return false;
    return json_get_count(saved, "version") == VERSION && runs == json_get_count(window, "runs");
}

Position *position_create(const json_t *saved, Error *error)
{
    Position *position = memory_allocate(1, sizeof *position);
    pthread_mutex_init(&position->lock, NULL);
    if (!saved || load(position, saved))
        return position;
    position_destroy(position);
    error_set(error, "the saved position is damaged, or is a later release's");
    return NULL;
}

void position_destroy(Position *position)
{
    if (!position)
        return;
    for (size_t i = 0; i < position->input_count; i++)
        free_input(position->input_states[i]);
    free((void *)position->input_states);
    json_decref(position->other_clocks);
    free(position->window.runs);
    strings_free(&position->names);
    advance_free(&position->moved);
    value_counts_free(&position->values);
    free(position);
}

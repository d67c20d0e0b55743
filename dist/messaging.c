#include "dist/messaging.h"

#include "pipeline/base/json.h"
#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { VERSION = 0x706c0001, KEEPER_MICROSECONDS = 5000, MOST_AT_ONCE = 64 };
enum { KIND_HELLO = 27, KIND_READY, KIND_BEAT, KIND_FAILURE, KIND_BYE };

/* After a hang-up, a peer's last words have this long to arrive. */
static const double GRACE_SECONDS = 0.5, BEAT_SECONDS = 0.2, LONGEST_WAIT = 0.05;

typedef struct Peer {
    uint64_t sent, received;
    double heard_at, hung_up_at;
    bool said_hello, said_ready, said_bye;
} Peer;

struct Mesh {
    MeshSetup setup;
    Transport *transport;
    pthread_t keeper;
    bool has_keeper;
    _Atomic bool closing;

    pthread_mutex_t lock; /* guards the transport, and all below */
    Peer *peers;
    Message *inbox;
    size_t count, capacity;
    bool is_open, has_seen_strays;
    double beat_at, took_at;
    Error failure;
    void (*on_failure)(void *context);
    void *context;
    Traffic traffic;
};

static const char *name_of(const Mesh *mesh, uint32_t rank)
{
    return rank < mesh->transport->size ? mesh->setup.names->items[rank] : "another process";
}

static bool is_neighbour(const Mesh *mesh, uint32_t rank)
{
    const Transport *transport = mesh->transport;
    return rank != transport->rank && MINIMUM(rank, transport->rank) < transport->listeners;
}

static void note_hangup(Mesh *mesh, uint32_t rank)
{
    if (mesh->peers[rank].hung_up_at == 0)
        mesh->peers[rank].hung_up_at = clock_seconds();
}

static void keep(Mesh *mesh, Message message)
{
    ARRAY_RESERVE(mesh->inbox, mesh->capacity, mesh->count + 1);
    mesh->inbox[mesh->count++] = message;
}

/* What cannot go straight goes by way of a listener, always the same one. */
static void forward(Mesh *mesh, uint32_t to, Bytes *frame)
{
    uint32_t next = is_neighbour(mesh, to) ? to : to % mesh->transport->listeners;
    mesh->traffic.bytes_sent += frame->size;
    if (!mesh->transport->send(mesh->transport, next, frame))
        note_hangup(mesh, next);
}

static void post(Mesh *mesh, uint32_t to, uint32_t kind, Bytes draft)
{
    uint32_t from = mesh->transport->rank;
    *(Envelope *)draft.data = (Envelope){VERSION, kind, from, to, mesh->peers[to].sent++};
    if (to == from)
        keep(mesh, wire_open(draft));
    else
        forward(mesh, to, &draft);
}

static void tell_neighbours(Mesh *mesh, uint32_t kind, const Error *error)
{
    for (uint32_t rank = 0; rank < mesh->transport->size; rank++) {
        if (!is_neighbour(mesh, rank) || (kind == KIND_BEAT && mesh->peers[rank].said_bye))
            continue;
        Bytes draft = wire_draft();
        if (error)
            wire_put_error(&draft, error);
        post(mesh, rank, kind, draft);
    }
}

/* The others are told whose failure it is, unless its words already say so. */
static void fail(Mesh *mesh, const Error *error, bool is_own)
{
    if (mesh->failure.kind)
        return;
    Error told = mesh->failure = *error;
    if (is_own)
        error_prefix(&told, "%s", name_of(mesh, mesh->transport->rank));
    tell_neighbours(mesh, KIND_FAILURE, &told);
    if (mesh->on_failure)
        mesh->on_failure(mesh->context);
}

static void blame(Mesh *mesh, uint32_t rank, const char *what, const char *hint)
{
    Error error;
    error_set(&error, "%s %s", name_of(mesh, rank), what);
    error_hint(&error, "%s", hint);
    fail(mesh, &error, false);
}

static const char RUN_AGAIN[] = "Start every process again, and the job resumes.";

static const char *find_difference(json_t *some, json_t *others)
{
    const char *key;
    json_t *value;
    json_object_foreach (some, key, value)
        if (!json_equal(value, json_object_get(others, key)))
            return key;
    return NULL;
}

static void check_terms(Mesh *mesh, Message *hello)
{
    json_t *ours = mesh->setup.terms, *theirs = wire_get_json(hello);
    const char *key = theirs ? find_difference(ours, theirs) : NULL;
    key = key || !theirs ? key : find_difference(theirs, ours);
    if (key) {
        Error error;
        char *values[2] = {json_dumps(json_object_get(theirs, key), JSON_ENCODE_ANY),
                           json_dumps(json_object_get(ours, key), JSON_ENCODE_ANY)};
        error_usage(&error, "the processes do not agree on %s: %s has %.300s, and %s has %.300s",
                    key, name_of(mesh, hello->from), values[0] ? values[0] : "the default",
                    name_of(mesh, mesh->transport->rank), values[1] ? values[1] : "the default");
        fail(mesh, &error, false);
        free(values[0]);
        free(values[1]);
    }
    json_decref(theirs);
}

static void deliver(Mesh *mesh, Message message)
{
    Peer *peer = &mesh->peers[message.from];
    Error error;
    peer->said_hello |= message.kind == KIND_HELLO;
    peer->said_ready |= message.kind == KIND_READY;
    peer->said_bye |= message.kind == KIND_BYE;
    if (message.kind < KIND_HELLO) {
        keep(mesh, message);
        return;
    }
    if (message.kind == KIND_FAILURE) {
        wire_get_error(&message, &error);
        error.kind = error.kind ? error.kind : ERROR_FAILED;
        fail(mesh, &error, false);
    }
    wire_close(&message);
}

/* Whatever is plainly no part of this job is dropped, so that a stray client cannot end it. */
static void admit(Mesh *mesh, Bytes frame)
{
    const Transport *transport = mesh->transport;
    Envelope envelope = frame.size >= sizeof envelope ? *(Envelope *)frame.data : (Envelope){0};
    bool is_hello = envelope.version == VERSION && envelope.kind == KIND_HELLO;
    if (is_hello && !mesh->is_open) {
        Message hello = wire_open(frame);
        check_terms(mesh, &hello);
    }
    bool is_ours = envelope.to == transport->rank;
    if (envelope.version != VERSION || envelope.kind > KIND_BYE ||
        envelope.from >= transport->size || envelope.to >= transport->size ||
        envelope.from == transport->rank ||
        (!is_ours &&
         (transport->rank >= transport->listeners || envelope.to < transport->listeners))) {
        if (!mesh->has_seen_strays)
            log_warning("ignoring messages that are not this job's, or are another release's");
        mesh->has_seen_strays = true;
    } else if (!is_ours) {
        forward(mesh, envelope.to, &frame);
    } else if (envelope.number == mesh->peers[envelope.from].received++ ||
               envelope.kind == KIND_FAILURE) {
        mesh->peers[envelope.from].heard_at = clock_seconds();
        deliver(mesh, wire_open(frame));
        return;
    } else {
        blame(mesh, envelope.from,
              is_hello ? "was started twice"
                       : "sent messages that were lost or repeated, or belongs to an earlier run",
              RUN_AGAIN);
    }
    bytes_free(&frame);
}

static void check_peers(Mesh *mesh, double now)
{
    for (uint32_t rank = 0; rank < mesh->transport->size; rank++) {
        const Peer *peer = &mesh->peers[rank];
        if (!is_neighbour(mesh, rank) || peer->said_bye)
            continue;
        if (peer->hung_up_at > 0 && now - peer->hung_up_at > GRACE_SECONDS)
            blame(mesh, rank, "has gone", RUN_AGAIN);
        else if (mesh->is_open && now - peer->heard_at > mesh->setup.timeout)
            blame(mesh, rank, "has been silent for longer than dist.timeout", RUN_AGAIN);
    }
}

/* Heartbeats go on while the caller is stuck, so only its own process can tell. */
static void check_caller(Mesh *mesh, double now)
{
    if (mesh->setup.barrier_timeout > 0 && now - mesh->took_at > mesh->setup.barrier_timeout)
        blame(mesh, mesh->transport->rank, "has not arrived within dist.barrier_timeout",
              "Has its input, disk or GPU stalled? If it only needs longer, raise that key.");
}

/* Takes in what has come, waiting only for the first. */
static void tend(Mesh *mesh, double seconds)
{
    Arrival arrival = ARRIVAL_FRAME;
    for (int i = 0; i < MOST_AT_ONCE && arrival != ARRIVAL_NONE && !mesh->failure.kind; i++) {
        Bytes frame = {0};
        uint32_t peer;
        Error error;
        arrival = mesh->transport->receive(mesh->transport, i ? 0 : seconds, &frame, &peer, &error);
        if (arrival == ARRIVAL_FRAME)
            admit(mesh, frame);
        else if (arrival == ARRIVAL_HANGUP)
            note_hangup(mesh, peer);
        else if (arrival == ARRIVAL_FAILURE && !mesh->closing)
            fail(mesh, &error, true);
    }
    double now = clock_seconds();
    if (mesh->failure.kind || now - mesh->beat_at < BEAT_SECONDS)
        return;
    mesh->beat_at = now;
    if (mesh->is_open && !mesh->closing)
        tell_neighbours(mesh, KIND_BEAT, NULL);
    check_peers(mesh, now);
}

static void *run_keeper(void *argument)
{
    Mesh *mesh = argument;
    for (; !mesh->closing; usleep(KEEPER_MICROSECONDS))
        if (pthread_mutex_trylock(&mesh->lock) == 0) {
            tend(mesh, 0);
            check_caller(mesh, clock_seconds());
            pthread_mutex_unlock(&mesh->lock);
        }
    return NULL;
}

/* A listener first hears from everyone, and then all hear from each listener. */
static void await_greetings(Mesh *mesh, bool of_listeners, double deadline)
{
    const Transport *transport = mesh->transport;
    for (uint32_t rank = 0; rank < (of_listeners ? transport->listeners : transport->size); rank++)
        while (rank != transport->rank && !mesh->failure.kind &&
               !(of_listeners ? mesh->peers[rank].said_ready : mesh->peers[rank].said_hello)) {
            tend(mesh, LONGEST_WAIT);
            if (stop_signal())
                blame(mesh, transport->rank, "was stopped before the job began", "");
            if (clock_seconds() > deadline)
                blame(mesh, rank, "did not join within dist.connect_timeout",
                      "Is it running, with the same endpoints and key?");
        }
}

Mesh *mesh_open(const MeshSetup *setup)
{
    Mesh *mesh = memory_allocate(1, sizeof *mesh);
    Transport *transport = mesh->transport = setup->transport;
    double deadline = clock_seconds() + setup->connect_timeout;
    mesh->setup = *setup;
    mesh->peers = memory_allocate(transport->size, sizeof(Peer));
    pthread_mutex_init(&mesh->lock, NULL);
    for (uint32_t rank = 0; rank < transport->listeners; rank++)
        if (rank != transport->rank) {
            Bytes draft = wire_draft();
            wire_put_json(&draft, setup->terms);
            post(mesh, rank, KIND_HELLO, draft);
        }
    if (transport->rank < transport->listeners) {
        await_greetings(mesh, false, deadline);
        if (!mesh->failure.kind)
            tell_neighbours(mesh, KIND_READY, NULL);
    }
    await_greetings(mesh, true, deadline + GRACE_SECONDS);

    Error error;
    mesh->is_open = true;
    mesh->took_at = clock_seconds();
    for (uint32_t rank = 0; rank < transport->size; rank++)
        mesh->peers[rank].heard_at = mesh->took_at;
    if (!(mesh->has_keeper = thread_start(&mesh->keeper, "mesh", run_keeper, mesh, &error)))
        fail(mesh, &error, true);
    return mesh;
}

void mesh_close(Mesh *mesh)
{
    if (!mesh)
        return;
    mesh->closing = true;
    if (mesh->has_keeper)
        pthread_join(mesh->keeper, NULL);
    if (!mesh->failure.kind)
        tell_neighbours(mesh, KIND_BYE, NULL);
    for (uint32_t rank = 0; rank < mesh->transport->size; rank++)
        while (is_neighbour(mesh, rank) && !mesh->peers[rank].said_bye && !mesh->failure.kind)
            tend(mesh, LONGEST_WAIT);
    mesh->transport->close(mesh->transport, !mesh->failure.kind);
    for (size_t i = 0; i < mesh->count; i++)
        wire_close(&mesh->inbox[i]);
    free(mesh->inbox);
    free(mesh->peers);
    free(mesh);
}

uint32_t mesh_rank(const Mesh *mesh)
{
    return mesh->transport->rank;
}

uint32_t mesh_size(const Mesh *mesh)
{
    return mesh->transport->size;
}

void mesh_send(Mesh *mesh, uint32_t to, uint32_t kind, Bytes *draft)
{
    pthread_mutex_lock(&mesh->lock);
    if (draft->size > LARGEST_FRAME)
        blame(mesh, mesh->transport->rank, "has a message of more than 1 GB",
              "Lower train.batch_size, or dist.geo_steps.");
    if (mesh->failure.kind)
        bytes_free(draft);
    else
        post(mesh, to, kind, *draft);
    pthread_mutex_unlock(&mesh->lock);
    *draft = (Bytes){0};
}

static bool find(Mesh *mesh, uint32_t from, uint32_t kinds, Message *message)
{
    for (Message *at = mesh->inbox; at < mesh->inbox + mesh->count && !mesh->failure.kind; at++)
        if ((from == ANYONE || from == at->from) && (kinds & KIND_BIT(at->kind))) {
            *message = *at;
            memmove(at, at + 1, (size_t)(mesh->inbox + --mesh->count - at) * sizeof *at);
            return true;
        }
    return false;
}

bool mesh_take(Mesh *mesh, uint32_t from, uint32_t kinds, double deadline, Message *message)
{
    double start = clock_seconds(), now = start;
    pthread_mutex_lock(&mesh->lock);
    bool found = find(mesh, from, kinds, message);
    for (bool in_time = true; !found && in_time && !mesh->failure.kind; in_time = now < deadline) {
        tend(mesh, fmax(fmin(deadline - now, LONGEST_WAIT), 0));
        found = find(mesh, from, kinds, message);
        now = clock_seconds();
        if (!found && from != ANYONE && mesh->peers[from].said_bye)
            blame(mesh, from, "has left too early", RUN_AGAIN);
    }
    mesh->traffic.seconds_waited += now - start;
    mesh->took_at = now;
    pthread_mutex_unlock(&mesh->lock);
    return found;
}

bool mesh_finish(Mesh *mesh, Message *message)
{
    if (wire_close(message))
        return true;
    pthread_mutex_lock(&mesh->lock);
    blame(mesh, message->from, "sent a malformed message", "");
    pthread_mutex_unlock(&mesh->lock);
    return false;
}

void mesh_fail(Mesh *mesh, const Error *error)
{
    pthread_mutex_lock(&mesh->lock);
    fail(mesh, error, true);
    pthread_mutex_unlock(&mesh->lock);
}

bool mesh_is_healthy(Mesh *mesh, Error *error)
{
    pthread_mutex_lock(&mesh->lock);
    bool is_healthy = !mesh->failure.kind;
    if (!is_healthy)
        *error = mesh->failure;
    pthread_mutex_unlock(&mesh->lock);
    return is_healthy;
}

void mesh_on_failure(Mesh *mesh, void (*call)(void *context), void *context)
{
    pthread_mutex_lock(&mesh->lock);
    mesh->on_failure = call;
    mesh->context = context;
    if (call && mesh->failure.kind)
        call(context);
    pthread_mutex_unlock(&mesh->lock);
}

Traffic mesh_traffic(Mesh *mesh)
{
    pthread_mutex_lock(&mesh->lock);
    Traffic traffic = mesh->traffic;
    pthread_mutex_unlock(&mesh->lock);
    return traffic;
}

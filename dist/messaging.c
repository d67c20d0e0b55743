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

enum { VERSION = 0x706c0002, POLL_MICROSECONDS = 5000, MOST_AT_ONCE = 64 };
enum { KIND_HELLO = 27, KIND_READY, KIND_HEARTBEAT, KIND_FAILURE, KIND_BYE };

/* After a peer disconnects, its last frames have GRACE_SECONDS to arrive. */
static const double GRACE_SECONDS = 0.5, HEARTBEAT_SECONDS = 0.2, LONGEST_WAIT = 0.05;

typedef struct Peer {
    uint64_t sent, received;
    double heard_at, hung_up_at;
    bool said_hello, said_ready, said_bye;
} Peer;

struct Messenger {
    MessengerSetup setup;
    Transport *transport;
    pthread_t heartbeat_thread;
    bool has_heartbeat_thread;
    _Atomic bool closing;

    pthread_mutex_t lock; /* guards the transport, and all below */
    Peer *peers;
    Message *inbox;
    size_t count, capacity;
    bool is_open, has_seen_foreign_frames;
    double heartbeat_at, checked_at, took_at;
    Error failure;
    Watchdog watchdog;
    Traffic traffic;
};

static const char *name_of(const Messenger *messenger, uint32_t rank)
{
    return rank < messenger->transport->size ? messenger->setup.names->items[rank]
                                             : "another process";
}

static bool is_directly_connected(const Messenger *messenger, uint32_t rank)
{
    const Transport *transport = messenger->transport;
    return rank != transport->rank && MINIMUM(rank, transport->rank) < transport->listeners;
}

static void note_hangup(Messenger *messenger, uint32_t rank)
{
    if (messenger->peers[rank].hung_up_at == 0)
        messenger->peers[rank].hung_up_at = clock_seconds();
}

static void add_to_inbox(Messenger *messenger, Message message)
{
    ARRAY_RESERVE(messenger->inbox, messenger->capacity, messenger->count + 1);
    messenger->inbox[messenger->count++] = message;
}

/* A frame for a rank with no direct connection is relayed by a listener, always the same one. */
static void forward(Messenger *messenger, uint32_t to, Bytes *frame)
{
    uint32_t next =
        is_directly_connected(messenger, to) ? to : to % messenger->transport->listeners;
    messenger->traffic.bytes_sent += frame->size;
    if (!messenger->transport->send(messenger->transport, next, frame))
        note_hangup(messenger, next);
}

static void post(Messenger *messenger, uint32_t to, uint32_t kind, Bytes draft)
{
    uint32_t from = messenger->transport->rank;
    *(Envelope *)draft.data = (Envelope){VERSION, kind, from, to, messenger->peers[to].sent++};
    if (to == from)
        add_to_inbox(messenger, wire_open(draft));
    else
        forward(messenger, to, &draft);
}

static void send_to_connected(Messenger *messenger, uint32_t kind, const Error *error)
{
    for (uint32_t rank = 0; rank < messenger->transport->size; rank++) {
        if (!is_directly_connected(messenger, rank) ||
            (kind == KIND_HEARTBEAT && messenger->peers[rank].said_bye))
            continue;
        Bytes draft = wire_begin();
        if (error)
            wire_put_error(&draft, error);
        post(messenger, rank, kind, draft);
    }
}

/* Records the first failure and sends it to the other ranks. If `is_own`, they get this rank's name
 * in front of the message. */
static void fail(Messenger *messenger, const Error *error, bool is_own)
{
    if (messenger->failure.kind)
        return;
    Error report = messenger->failure = *error;
    if (is_own)
        error_prefix(&report, "%s", name_of(messenger, messenger->transport->rank));
    send_to_connected(messenger, KIND_FAILURE, &report);
    if (messenger->watchdog.abort)
        messenger->watchdog.abort(messenger->watchdog.context);
}

static void fail_because_of(Messenger *messenger, uint32_t rank, const char *what, const char *hint)
{
    Error error;
    error_set(&error, "%s %s", name_of(messenger, rank), what);
    error_hint(&error, "%s", hint);
    fail(messenger, &error, false);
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

static void check_terms(Messenger *messenger, Message *hello)
{
    json_t *ours = messenger->setup.terms, *theirs = wire_get_json(hello);
    const char *key = theirs ? find_difference(ours, theirs) : NULL;
    key = key || !theirs ? key : find_difference(theirs, ours);
    if (key) {
        Error error;
        char *values[2] = {json_dumps(json_object_get(theirs, key), JSON_ENCODE_ANY),
                           json_dumps(json_object_get(ours, key), JSON_ENCODE_ANY)};
        error_usage(&error, "the processes do not agree on %s: %s has %.300s, and %s has %.300s",
                    key, name_of(messenger, hello->from), values[0] ? values[0] : "the default",
                    name_of(messenger, messenger->transport->rank),
                    values[1] ? values[1] : "the default");
        fail(messenger, &error, false);
        free(values[0]);
        free(values[1]);
    }
    json_decref(theirs);
}

static void deliver(Messenger *messenger, Message message)
{
    Peer *peer = &messenger->peers[message.from];
    Error error;
    peer->said_hello |= message.kind == KIND_HELLO;
    peer->said_ready |= message.kind == KIND_READY;
    peer->said_bye |= message.kind == KIND_BYE;
    if (message.kind < KIND_HELLO) {
        add_to_inbox(messenger, message);
        return;
    }
    if (message.kind == KIND_FAILURE) {
        wire_get_error(&message, &error);
        error.kind = error.kind ? error.kind : ERROR_FAILED;
        fail(messenger, &error, false);
    }
    wire_close(&message);
}

/* Checks a received frame, and delivers or relays it. Frames that are not from this job are
 * dropped, so that an unrelated client cannot end the job. */
static void handle_frame(Messenger *messenger, Bytes frame)
{
    const Transport *transport = messenger->transport;
    Envelope envelope = frame.size >= sizeof envelope ? *(Envelope *)frame.data : (Envelope){0};
    bool is_hello = envelope.version == VERSION && envelope.kind == KIND_HELLO;
    if (is_hello && !messenger->is_open) {
        Message hello = wire_open(frame);
        check_terms(messenger, &hello);
    }
    bool is_ours = envelope.to == transport->rank;
    if (envelope.version != VERSION || envelope.kind > KIND_BYE ||
        envelope.from >= transport->size || envelope.to >= transport->size ||
        envelope.from == transport->rank ||
        (!is_ours &&
         (transport->rank >= transport->listeners || envelope.to < transport->listeners))) {
        if (!messenger->has_seen_foreign_frames)
            log_warning("ignoring messages that are not this job's, or are another release's");
        messenger->has_seen_foreign_frames = true;
    } else if (!is_ours) {
        forward(messenger, envelope.to, &frame);
    } else if (envelope.number == messenger->peers[envelope.from].received++ ||
               envelope.kind == KIND_FAILURE) {
        messenger->peers[envelope.from].heard_at = clock_seconds();
        deliver(messenger, wire_open(frame));
        return;
    } else {
        fail_because_of(
            messenger, envelope.from,
            is_hello ? "was started twice"
                     : "sent messages that were lost or repeated, or belongs to an earlier run",
            RUN_AGAIN);
    }
    bytes_free(&frame);
}

static void check_peers(Messenger *messenger, double now)
{
    for (uint32_t rank = 0; rank < messenger->transport->size; rank++) {
        const Peer *peer = &messenger->peers[rank];
        if (!is_directly_connected(messenger, rank) || peer->said_bye)
            continue;
        if (peer->hung_up_at > 0 && now - peer->hung_up_at > GRACE_SECONDS)
            fail_because_of(messenger, rank, "has gone", RUN_AGAIN);
        else if (messenger->is_open && now - peer->heard_at > messenger->setup.timeout)
            fail_because_of(messenger, rank, "has been silent for longer than dist.timeout",
                            RUN_AGAIN);
    }
}

/* Heartbeats continue while the application thread is stuck, so only this process can detect
 * that. */
static void check_caller(Messenger *messenger, double now)
{
    if (messenger->setup.barrier_timeout > 0 &&
        now - messenger->took_at > messenger->setup.barrier_timeout)
        fail_because_of(
            messenger, messenger->transport->rank, "has not arrived within dist.barrier_timeout",
            "Has its input, disk or GPU stalled? If it only needs longer, raise that key.");
}

static void poll_watchdog(Messenger *messenger)
{
    const Watchdog *watchdog = &messenger->watchdog;
    Error error;
    if (watchdog->poll && !messenger->failure.kind && !watchdog->poll(watchdog->context, &error))
        fail(messenger, &error, true);
}

/* Receives pending frames, waiting only for the first. It also sends heartbeats and checks the
 * peers. */
static void poll_transport(Messenger *messenger, double seconds)
{
    poll_watchdog(messenger);
    if (messenger->watchdog.poll)
        seconds = fmin(seconds, POLL_MICROSECONDS / 1e6);
    Arrival arrival = ARRIVAL_FRAME;
    for (int i = 0; i < MOST_AT_ONCE && arrival != ARRIVAL_NONE && !messenger->failure.kind; i++) {
        Bytes frame = {0};
        uint32_t peer;
        Error error;
        arrival = messenger->transport->receive(messenger->transport, i ? 0 : seconds, &frame,
                                                &peer, &error);
        if (arrival == ARRIVAL_FRAME)
            handle_frame(messenger, frame);
        else if (arrival == ARRIVAL_HANGUP)
            note_hangup(messenger, peer);
        else if (arrival == ARRIVAL_FAILURE && !messenger->closing)
            fail(messenger, &error, true);
    }
    double now = clock_seconds();
    if (messenger->failure.kind || now - messenger->checked_at < POLL_MICROSECONDS / 1e6)
        return;
    messenger->checked_at = now;
    if (now - messenger->heartbeat_at >= HEARTBEAT_SECONDS) {
        messenger->heartbeat_at = now;
        if (messenger->is_open && !messenger->closing)
            send_to_connected(messenger, KIND_HEARTBEAT, NULL);
    }
    check_peers(messenger, now);
}

static void *run_heartbeats(void *argument)
{
    Messenger *messenger = argument;
    for (; !messenger->closing; usleep(POLL_MICROSECONDS))
        if (pthread_mutex_trylock(&messenger->lock) == 0) {
            poll_transport(messenger, 0);
            check_caller(messenger, clock_seconds());
            pthread_mutex_unlock(&messenger->lock);
        }
    return NULL;
}

/* The handshake: each listener waits for a HELLO from every rank, and then every rank waits for a
 * READY from each listener. */
static void await_handshake(Messenger *messenger, bool of_listeners, double deadline)
{
    const Transport *transport = messenger->transport;
    for (uint32_t rank = 0; rank < (of_listeners ? transport->listeners : transport->size); rank++)
        while (rank != transport->rank && !messenger->failure.kind &&
               !(of_listeners ? messenger->peers[rank].said_ready
                              : messenger->peers[rank].said_hello)) {
            poll_transport(messenger, LONGEST_WAIT);
            if (signals_received())
                fail_because_of(messenger, transport->rank, "was stopped before the job began", "");
            if (clock_seconds() > deadline)
                fail_because_of(messenger, rank, "did not join within dist.connect_timeout",
                                "Is it running, with the same endpoints and key?");
        }
}

Messenger *messenger_open(const MessengerSetup *setup)
{
    Messenger *messenger = memory_allocate(1, sizeof *messenger);
    Transport *transport = messenger->transport = setup->transport;
    double deadline = clock_seconds() + setup->connect_timeout;
    messenger->setup = *setup;
    messenger->peers = memory_allocate(transport->size, sizeof(Peer));
    pthread_mutex_init(&messenger->lock, NULL);
    for (uint32_t rank = 0; rank < transport->listeners; rank++)
        if (rank != transport->rank) {
            Bytes draft = wire_begin();
            wire_put_json(&draft, setup->terms);
            post(messenger, rank, KIND_HELLO, draft);
        }
    if (transport->rank < transport->listeners) {
        await_handshake(messenger, false, deadline);
        if (!messenger->failure.kind)
            send_to_connected(messenger, KIND_READY, NULL);
    }
    await_handshake(messenger, true, deadline + GRACE_SECONDS);

    Error error;
    messenger->is_open = true;
    messenger->took_at = clock_seconds();
    for (uint32_t rank = 0; rank < transport->size; rank++)
        messenger->peers[rank].heard_at = messenger->took_at;
    if (!(messenger->has_heartbeat_thread = thread_start(&messenger->heartbeat_thread, "heartbeat",
                                                         run_heartbeats, messenger, &error)))
        fail(messenger, &error, true);
    return messenger;
}

void messenger_close(Messenger *messenger)
{
    if (!messenger)
        return;
    messenger->closing = true;
    if (messenger->has_heartbeat_thread)
        pthread_join(messenger->heartbeat_thread, NULL);
    if (!messenger->failure.kind)
        send_to_connected(messenger, KIND_BYE, NULL);
    for (uint32_t rank = 0; rank < messenger->transport->size; rank++)
        while (is_directly_connected(messenger, rank) && !messenger->peers[rank].said_bye &&
               !messenger->failure.kind)
            poll_transport(messenger, LONGEST_WAIT);
    messenger->transport->close(messenger->transport, !messenger->failure.kind);
    for (size_t i = 0; i < messenger->count; i++)
        wire_close(&messenger->inbox[i]);
    free(messenger->inbox);
    free(messenger->peers);
    free(messenger);
}

uint32_t messenger_rank(const Messenger *messenger)
{
    return messenger->transport->rank;
}

uint32_t messenger_size(const Messenger *messenger)
{
    return messenger->transport->size;
}

static void check_largest(Messenger *messenger, uint32_t from, uint64_t size)
{
    if (size > LARGEST_FRAME)
        fail_because_of(messenger, from, "has a message of more than 1 GB",
                        "Lower train.batch_size, or dist.geo_steps.");
}

void messenger_send(Messenger *messenger, uint32_t to, uint32_t kind, Bytes *draft)
{
    pthread_mutex_lock(&messenger->lock);
    check_largest(messenger, messenger->transport->rank, draft->size);
    if (messenger->failure.kind)
        bytes_free(draft);
    else
        post(messenger, to, kind, *draft);
    pthread_mutex_unlock(&messenger->lock);
    *draft = (Bytes){0};
}

static bool find(Messenger *messenger, uint32_t from, uint32_t kinds, Message *message)
{
    for (Message *at = messenger->inbox;
         at < messenger->inbox + messenger->count && !messenger->failure.kind; at++)
        if ((from == ANYONE || from == at->from) && (kinds & KIND_BIT(at->kind))) {
            *message = *at;
            memmove(at, at + 1, (size_t)(messenger->inbox + --messenger->count - at) * sizeof *at);
            return true;
        }
    return false;
}

bool messenger_take(Messenger *messenger, uint32_t from, uint32_t kinds, double deadline,
                    Message *message)
{
    double start = clock_seconds(), now = start;
    pthread_mutex_lock(&messenger->lock);
    bool found = find(messenger, from, kinds, message);
    for (bool in_time = true; !found && in_time && !messenger->failure.kind;
         in_time = now < deadline) {
        poll_transport(messenger, fmax(fmin(deadline - now, LONGEST_WAIT), 0));
        found = find(messenger, from, kinds, message);
        now = clock_seconds();
        if (!found && from != ANYONE && messenger->peers[from].said_bye)
            fail_because_of(messenger, from, "has left too early", RUN_AGAIN);
    }
    messenger->traffic.seconds_waited += now - start;
    messenger->took_at = now;
    pthread_mutex_unlock(&messenger->lock);
    return found;
}

bool messenger_finish(Messenger *messenger, Message *message)
{
    if (wire_close(message))
        return true;
    pthread_mutex_lock(&messenger->lock);
    fail_because_of(messenger, message->from, "sent a malformed message", "");
    pthread_mutex_unlock(&messenger->lock);
    return false;
}

bool messenger_check_size(Messenger *messenger, uint32_t from, uint64_t size)
{
    pthread_mutex_lock(&messenger->lock);
    check_largest(messenger, from, size);
    if (size < sizeof(Envelope) || size % sizeof(uint64_t))
        fail_because_of(messenger, from, "sent a malformed message", "");
    bool is_healthy = !messenger->failure.kind;
    pthread_mutex_unlock(&messenger->lock);
    return is_healthy;
}

bool messenger_has_calls(const Messenger *messenger)
{
    return messenger->transport->start;
}

static uint64_t bytes_sent_by(const Transport *transport, const Call *call)
{
    const size_t *starts = call->from_starts;
    uint32_t rank = transport->rank, size = transport->size;
    if (call->kind == CALL_ALL_TO_ALL)
        return starts[size] - (starts[rank + 1] - starts[rank]);
    if (call->kind == CALL_BROADCAST)
        return rank == call->root ? call->count : 0;
    return 2 * call->count * call_number_size(call) * (size - 1) / size;
}

void messenger_start(Messenger *messenger, Call *call)
{
    Transport *transport = messenger->transport;
    Error error;
    pthread_mutex_lock(&messenger->lock);
    call->is_done = false;
    messenger->traffic.bytes_sent += bytes_sent_by(transport, call);
    if (!messenger->failure.kind && !transport->start(transport, call, &error))
        fail(messenger, &error, true);
    pthread_mutex_unlock(&messenger->lock);
}

/* A peer that is silent or stuck is named by check_peers or by its own check_caller. The deadline
 * here is later than both, for a call that hangs although all ranks are waiting in it. A broadcast
 * has none, since its root may first have a model to download. */
bool messenger_wait(Messenger *messenger, Call *call)
{
    const MessengerSetup *setup = &messenger->setup;
    double start = clock_seconds(), now = start, deadline = INFINITY;
    if (setup->barrier_timeout > 0 && call->kind != CALL_BROADCAST)
        deadline = start + setup->barrier_timeout + setup->timeout;
    pthread_mutex_lock(&messenger->lock);
    while (!call->is_done && !messenger->failure.kind) {
        poll_transport(messenger, LONGEST_WAIT);
        now = clock_seconds();
        if (!call->is_done && now > deadline)
            fail_because_of(messenger, messenger->transport->rank,
                            "has waited in a collective for longer than dist.barrier_timeout",
                            RUN_AGAIN);
    }
    bool is_healthy = !messenger->failure.kind;
    messenger->traffic.seconds_waited += now - start;
    messenger->took_at = now;
    pthread_mutex_unlock(&messenger->lock);
    return is_healthy;
}

void messenger_fail(Messenger *messenger, const Error *error)
{
    pthread_mutex_lock(&messenger->lock);
    fail(messenger, error, true);
    pthread_mutex_unlock(&messenger->lock);
}

bool messenger_is_healthy(Messenger *messenger, Error *error)
{
    pthread_mutex_lock(&messenger->lock);
    bool is_healthy = !messenger->failure.kind;
    if (!is_healthy)
        *error = messenger->failure;
    pthread_mutex_unlock(&messenger->lock);
    return is_healthy;
}

void messenger_watch(Messenger *messenger, Watchdog watchdog)
{
    pthread_mutex_lock(&messenger->lock);
    messenger->watchdog = watchdog;
    if (watchdog.abort && messenger->failure.kind)
        watchdog.abort(watchdog.context);
    pthread_mutex_unlock(&messenger->lock);
}

Traffic messenger_traffic(Messenger *messenger)
{
    pthread_mutex_lock(&messenger->lock);
    Traffic traffic = messenger->traffic;
    pthread_mutex_unlock(&messenger->lock);
    return traffic;
}

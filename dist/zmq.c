/* The ZeroMQ transport. Each listener binds a ROUTER, and every process has a DEALER to each
 * listener.
 *
 * ZeroMQ's defaults hide faults, so they are changed: a lost peer is reported, sending to it fails,
 * frames have a maximum size, closing has a timeout, and a client's key is checked. */
#include "dist/transport.h"

#include "dist/endpoint.h"
#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

enum { KEY_BYTES = 32, KEY_TEXT = 41, LINGER_MILLISECONDS = 1000 };

/* Between attempts to connect: to an address, and to a name that each attempt looks up. */
enum { RETRY_MILLISECONDS = 20, LOOKUP_MILLISECONDS = 200 };

typedef struct Route {
    char id[16];
    size_t size;
} Route;

typedef struct Zmq {
    Transport transport;
    const Strings *endpoints;
    void *context;
    bool is_keyed;
    char secret[KEY_TEXT], public[KEY_TEXT]; /* one pair for the whole job */

    /* A DEALER for each listener, a monitor for each DEALER, the ROUTER, and the ZAP handler that
     * checks keys. A socket that this process does not need is NULL. */
    zmq_pollitem_t *items;
    size_t item_count, turn;
    Route *routes; /* each rank's routing id on the ROUTER */
} Zmq;

static void set_number(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof value);
}

static void *add_socket(Zmq *zmq, size_t place, int type)
{
    void *socket = zmq->items[place].socket = zmq_socket(zmq->context, type);
    if (!socket)
        return NULL;
    set_number(socket, ZMQ_LINGER,
               type == ZMQ_DEALER || type == ZMQ_ROUTER ? LINGER_MILLISECONDS : 0);
    set_number(socket, ZMQ_SNDHWM, 0); /* the protocol bounds what is in flight */
    set_number(socket, ZMQ_IPV6, 1);
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &(int64_t){LARGEST_FRAME}, sizeof(int64_t));
    return socket;
}

static void *router_of(const Zmq *zmq)
{
    return zmq->items[zmq->item_count - 2].socket;
}

static void release_frame(void *data, void *unused)
{
    (void)unused;
    free(data);
}

/* A signal interrupts even non-blocking calls. They are retried, so that a stop signal loses no
 * frame. */
static bool send_part(void *socket, const void *bytes, size_t size, int flags)
{
    return TEMP_FAILURE_RETRY(zmq_send(socket, bytes, size, flags | ZMQ_DONTWAIT)) >= 0;
}

static bool send_frame(Transport *transport, uint32_t to, Bytes *frame)
{
    const Zmq *zmq = (Zmq *)transport;
    const Route *route = &zmq->routes[to];
    void *socket = to < transport->listeners ? zmq->items[to].socket : router_of(zmq);
    zmq_msg_t message;
    if (zmq_msg_init_data(&message, frame->data, frame->size, release_frame, NULL) != 0)
        memory_exhausted(sizeof message);
    *frame = (Bytes){0};
    bool is_addressed = to < transport->listeners ||
                        (route->size && send_part(socket, route->id, route->size, ZMQ_SNDMORE));
    bool sent =
        is_addressed && TEMP_FAILURE_RETRY(zmq_msg_send(&message, socket, ZMQ_DONTWAIT)) >= 0;
    zmq_msg_close(&message);
    return sent;
}

/* Appends the next part of a message. True if more follow. */
static bool take_part(void *socket, Bytes *part)
{
    zmq_msg_t message;
    zmq_msg_init(&message);
    TEMP_FAILURE_RETRY(zmq_msg_recv(&message, socket, ZMQ_DONTWAIT));
    bytes_append(part, zmq_msg_data(&message), zmq_msg_size(&message));
    bool more = zmq_msg_more(&message);
    zmq_msg_close(&message);
    return more;
}

/* Keeps the first parts, and drops the rest. */
static void take_parts(void *socket, Bytes *parts, size_t count)
{
    Bytes rest = {0};
    for (size_t i = 0; take_part(socket, i < count ? &parts[i] : &rest); i++)
        rest.size = 0;
    bytes_free(&rest);
}

/* ZAP, RFC 27. Without this, CURVE would admit any client that knows the public key. */
static void check_key(const Zmq *zmq, void *zap_handler)
{
    enum { REQUEST_ID = 1, CLIENT_KEY = 6, PARTS };
    Bytes parts[PARTS] = {0};
    uint8_t key[KEY_BYTES];
    take_parts(zap_handler, parts, PARTS);
    zmq_z85_decode(key, zmq->public);
    bool admitted =
        parts[CLIENT_KEY].size == KEY_BYTES && !memcmp(parts[CLIENT_KEY].data, key, KEY_BYTES);
    send_part(zap_handler, "1.0", 3, ZMQ_SNDMORE);
    send_part(zap_handler, parts[REQUEST_ID].data, parts[REQUEST_ID].size, ZMQ_SNDMORE);
    send_part(zap_handler, admitted ? "200" : "400", 3, ZMQ_SNDMORE);
    for (int empty = 3; empty-- > 0;)
        send_part(zap_handler, "", 0, empty ? ZMQ_SNDMORE : 0);
    for (size_t i = 0; i < PARTS; i++)
        bytes_free(&parts[i]);
}

static Arrival take_routed(Zmq *zmq, Bytes *frame)
{
    Bytes parts[2] = {0};
    take_parts(router_of(zmq), parts, 2);
    *frame = parts[1];
    uint32_t from = frame->size >= sizeof(Envelope) ? ((Envelope *)frame->data)->from : UINT32_MAX;
    if (from < zmq->transport.size && !zmq->routes[from].size &&
        parts[0].size <= sizeof zmq->routes->id)
        memcpy(zmq->routes[from].id, parts[0].data, zmq->routes[from].size = parts[0].size);
    bytes_free(&parts[0]);
    return ARRIVAL_FRAME;
}

static Arrival take_event(const Zmq *zmq, void *monitor, uint32_t peer, Error *error)
{
    Bytes part = {0};
    uint16_t event;
    take_parts(monitor, &part, 1);
    memcpy(&event, part.data, sizeof event);
    bytes_free(&part);
    if (event == ZMQ_EVENT_DISCONNECTED)
        return ARRIVAL_HANGUP;
    error_set(error, "%s broke off the handshake", zmq->endpoints->items[peer]);
    error_hint(error, "Check that it belongs to this job and has the same dist.key_file.");
    return ARRIVAL_FAILURE;
}

/* The sockets take turns, so that a busy one starves no other. */
static Arrival receive_frame(Transport *transport, double seconds, Bytes *frame, uint32_t *peer,
                             Error *error)
{
    Zmq *zmq = (Zmq *)transport;
    if (zmq_poll(zmq->items, (int)zmq->item_count, (long)(seconds * 1000 + 0.999)) <= 0)
        return ARRIVAL_NONE;
    while (!(zmq->items[++zmq->turn % zmq->item_count].revents & ZMQ_POLLIN))
        ;
    size_t place = zmq->turn % zmq->item_count;
    void *socket = zmq->items[place].socket;
    if (place < transport->listeners)
        return take_parts(socket, frame, 1), ARRIVAL_FRAME;
    if (place < zmq->item_count - 2)
        return take_event(zmq, socket, *peer = (uint32_t)place - transport->listeners, error);
    if (socket == router_of(zmq))
        return take_routed(zmq, frame);
    check_key(zmq, socket);
    return ARRIVAL_NONE;
}

static bool check_trust(const ZmqSetup *setup, const Endpoint *endpoint, Error *error)
{
    if (setup->key_file || setup->insecure || endpoint->is_local)
        return true;
    error_usage(error, "%s is not on loopback, so the job needs a key", endpoint->text);
    return error_hint(error,
                      "Give every process the same dist.key_file, made with `head -c 32 "
                      "/dev/urandom`; or, on a network that you trust, set dist.insecure = true.");
}

static bool read_key(Zmq *zmq, const char *path, Error *error)
{
    Bytes key = {0};
    bool valid = file_read(path, 4096, &key, error);
    if (valid && key.size != KEY_BYTES)
        valid = error_usage(error, "%s is not %d bytes long", path, KEY_BYTES);
    if (valid && (!zmq_z85_encode(zmq->secret, (uint8_t *)key.data, KEY_BYTES) ||
                  zmq_curve_public(zmq->public, zmq->secret) != 0))
        valid = error_set(error, "this ZeroMQ was built without CURVE");
    zmq->is_keyed = valid;
    if (key.data)
        explicit_bzero(key.data, key.size);
    bytes_free(&key);
    return zmq->is_keyed || error_prefix(error, "dist.key_file");
}

static bool add_router(Zmq *zmq)
{
    void *router = add_socket(zmq, zmq->item_count - 2, ZMQ_ROUTER);
    if (!router)
        return false;
    set_number(router, ZMQ_ROUTER_MANDATORY, 1);
    if (zmq->is_keyed) {
        set_number(router, ZMQ_CURVE_SERVER, 1);
        zmq_setsockopt(router, ZMQ_CURVE_SECRETKEY, zmq->secret, KEY_TEXT);
        zmq_setsockopt(router, ZMQ_ZAP_DOMAIN, "pipeline", strlen("pipeline"));
        void *zap_handler = add_socket(zmq, zmq->item_count - 1, ZMQ_REP);
        if (!zap_handler || zmq_bind(zap_handler, "inproc://zeromq.zap.01") != 0)
            return false;
    }
    return true;
}

/* A scheduler may start a process before its name is published, or while the name still has the
 * address of the process that it replaces. */
static bool listen_on(Zmq *zmq, const ZmqSetup *setup, Endpoint *own, Error *error)
{
    if (!add_router(zmq))
        return error_set(error, "cannot listen on %s: %s", own->text, zmq_strerror(errno));
    for (double deadline = clock_seconds() + setup->connect_timeout;;) {
        if (own->is_resolved && zmq_bind(router_of(zmq), own->address) == 0)
            return true;
        if (own->is_resolved && (!own->is_named || errno != EADDRNOTAVAIL))
            return error_set(error, "cannot listen on %s: %s", own->text, zmq_strerror(errno));
        const char *problem = own->is_resolved ? "is not this machine's" : "does not resolve";
        if (signals_received())
            return error_set(error, "stopped before the job began");
        if (clock_seconds() > deadline)
            return error_set(error, "cannot listen on %s: after dist.connect_timeout, its name %s",
                             own->text, problem);
        log_once("waiting to listen on %s, whose name %s", own->text, problem);
        usleep(LOOKUP_MILLISECONDS * 1000);
        if (!endpoint_resolve(own, own->text, error) || !check_trust(setup, own, error))
            return false;
    }
}

/* A name off loopback goes to ZeroMQ, which looks it up at each attempt: the peer may not have its
 * final address yet. A name on loopback does not, so that the address that was trusted is used. */
static bool connect_to(Zmq *zmq, uint32_t peer, const Endpoint *endpoint)
{
    bool is_by_name = endpoint->is_named && !endpoint->is_local;
    void *dealer = add_socket(zmq, peer, ZMQ_DEALER),
         *events = dealer ? add_socket(zmq, zmq->transport.listeners + peer, ZMQ_PAIR) : NULL;
    if (!events)
        return false;
    set_number(dealer, ZMQ_RECONNECT_IVL, is_by_name ? LOOKUP_MILLISECONDS : RETRY_MILLISECONDS);
    set_number(dealer, ZMQ_IPV6, !endpoint->is_ipv4);
    if (zmq->is_keyed) {
        zmq_setsockopt(dealer, ZMQ_CURVE_SERVERKEY, zmq->public, KEY_TEXT);
        zmq_setsockopt(dealer, ZMQ_CURVE_PUBLICKEY, zmq->public, KEY_TEXT);
        zmq_setsockopt(dealer, ZMQ_CURVE_SECRETKEY, zmq->secret, KEY_TEXT);
    }
    char *monitor = string_format("inproc://monitor-%u", peer);
    char *name = string_format("tcp://%s", endpoint->text);
    int watched = ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                  ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    bool connected = !zmq_socket_monitor(dealer, monitor, watched) &&
                     !zmq_connect(events, monitor) &&
                     !zmq_connect(dealer, is_by_name ? name : endpoint->address);
    free(name);
    free(monitor);
    return connected;
}

static void close_zmq(Transport *transport, bool together)
{
    (void)together;
    Zmq *zmq = (Zmq *)transport;
    for (size_t i = 0; i < zmq->item_count; i++) {
        if (i < transport->listeners && zmq->items[i].socket)
            zmq_socket_monitor(zmq->items[i].socket, NULL, 0);
        if (zmq->items[i].socket)
            zmq_close(zmq->items[i].socket);
    }
    TEMP_FAILURE_RETRY(zmq_ctx_term(zmq->context));
    free(zmq->items);
    free(zmq->routes);
    free(zmq);
}

Transport *zmq_open(const ZmqSetup *setup, Error *error)
{
    uint32_t listeners = (uint32_t)setup->endpoints->count;
    void *context = zmq_ctx_new();
    if (!context)
        return error_system(error, "cannot start ZeroMQ"), NULL;
    Zmq *zmq = memory_allocate(1, sizeof *zmq);
    *zmq = (Zmq){.transport = {setup->rank, setup->size, listeners, send_frame, receive_frame,
                               close_zmq, NULL},
                 .endpoints = setup->endpoints,
                 .context = context,
                 .item_count = 2 * (size_t)listeners + 2,
                 .routes = memory_allocate(setup->size, sizeof(Route))};
    zmq->items = memory_allocate(zmq->item_count, sizeof *zmq->items);
    for (size_t i = 0; i < zmq->item_count; i++)
        zmq->items[i] = (zmq_pollitem_t){.fd = -1, .events = ZMQ_POLLIN};
    zmq_ctx_set(zmq->context, ZMQ_MAX_SOCKETS, (int)(2 * zmq->item_count));

    bool opened = !setup->key_file || read_key(zmq, setup->key_file, error);
    for (uint32_t peer = 0; opened && peer < listeners; peer++) {
        Endpoint endpoint;
        opened = endpoint_resolve(&endpoint, setup->endpoints->items[peer], error) &&
                 check_trust(setup, &endpoint, error);
        if (opened && peer == setup->rank)
            opened = listen_on(zmq, setup, &endpoint, error);
        else if (opened && !connect_to(zmq, peer, &endpoint))
            opened =
                error_set(error, "cannot connect to %s: %s", endpoint.text, zmq_strerror(errno));
    }
    if (opened)
        return &zmq->transport;
    close_zmq(&zmq->transport, false);
    return NULL;
}

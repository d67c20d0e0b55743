#include "trainer/serve/server.h"

#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/serve/deadlines.h"
#include "trainer/serve/http.h"
#include "trainer/serve/openapi.h"
#include "trainer/serve/scoring.h"
#include "trainer/serve/work_queue.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    TINY_BODY = 8 << 10,   /* up to this size, a body may be scored without the queue */
    SMALL_BODY = 64 << 10, /* up to this size, a body is outside serve.body_memory */
    USUAL_BODY_MEMORY = 512 << 20,
    USUAL_QUEUE = 128,
    LARGEST_PEM = 1 << 20,
    CONNECTION_BUFFER = 128 << 10,
    DRAIN_MILLISECONDS = 5000
};

/* Refusing a request that takes less than this would save little, and queueing it would cost much.
 */
static const double QUICK_SECONDS = 100e-6;

static const double ABANDONED_AFTER_SECONDS = 0.25;

struct Server {
    const Config *config;
    struct MHD_Daemon *daemon;
    Deadlines *deadlines;
    WorkQueue *queue;
    Scoring scoring;
    Bytes certificate, key;
    _Atomic uint64_t in_flight, body_bytes, overloads, queue_microseconds;
    _Atomic bool broken, is_stopping;
    _Atomic bool tiny_is_quick; /* the latest request with a tiny body took under QUICK_SECONDS */
};

static const char NO_MEMORY_FOR_REQUEST[] = "out of memory, reading the request";
static const char STOPPING[] = "the server is stopping";
static const char TOO_LARGE[] = "the request is larger than serve.max_body";

typedef struct Request {
    Work work;
    Server *server;
    struct MHD_Connection *connection;
    Route route;
    Bytes body;
    size_t received, charged;                   /* `charged` is its part of Server.body_bytes */
    bool too_large, out_of_memory, over_budget; /* the rest of the body is then discarded */
    double queued_at;
    int socket;
    _Atomic bool has_reply; /* setting it hands the request back to the connection's thread */
    Reply reply;
} Request;

/* The comparison takes the same time wherever the tokens differ. */
static bool is_authorised(const Server *server, struct MHD_Connection *connection)
{
    const char *token = server->config->serve.token;
    const char *given = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
    if (!token || !given || strncasecmp(given, "Bearer ", 7) != 0)
        return !token;
    given += 7;
    size_t size = strlen(token), difference = strlen(given) ^ size;
    for (size_t i = 0; given[i]; i++)
        difference |= (unsigned char)(given[i] ^ token[i % size]);
    return !difference;
}

/* Busy clients would otherwise keep their connections for ever, and no other could connect. `next`
 * is the end of a list of headers. */
static void close_if_crowded(const Server *server, const char **next)
{
    if (!deadlines_is_crowded(server->deadlines))
        return;
    next[0] = "Connection";
    next[1] = "close";
}

static enum MHD_Result refuse(Server *server, struct MHD_Connection *connection, Route route,
                              Outcome outcome, const char *why)
{
    static const char *const HEADERS[OUTCOMES][2] = {
        [OUTCOME_DENIED] = {"WWW-Authenticate", "Bearer"},
        [OUTCOME_UNAVAILABLE] = {"Retry-After", "1"}};
    server->scoring.counts[route].outcomes[outcome]++;
    const char *headers[5] = {HEADERS[outcome][0], HEADERS[outcome][1]};
    close_if_crowded(server, *headers ? headers + 2 : headers);
    char text[sizeof(Error) + 1];
    snprintf(text, sizeof text, "%s\n", why);
    return http_reply(connection, OUTCOME_STATUSES[outcome], text, strlen(text), headers);
}

static enum MHD_Result send_reply(const Request *request)
{
    const Reply *reply = &request->reply;
    if (reply->outcome != OUTCOME_OK)
        return refuse(request->server, request->connection, request->route, reply->outcome,
                      reply->why);
    request->server->scoring.counts[request->route].outcomes[OUTCOME_OK]++;
    char version[24], ignored[24];
    snprintf(ignored, sizeof ignored, "%zu", reply->ignored);
    snprintf(version, sizeof version, "%" PRIu64, reply->version);
    const char *headers[9] = {"X-Model-Version", version}, **next = headers + 2;
    if (request->route == ROUTE_RANK) {
        *next++ = "Content-Type";
        *next++ = "application/json";
    }
    if (reply->ignored) {
        *next++ = "X-Ignored-Values";
        *next++ = ignored;
    }
    close_if_crowded(request->server, next);
    return http_reply(request->connection, MHD_HTTP_OK, request->body.data, request->body.size,
                      headers);
}

static void fail(Request *request, Outcome outcome, const char *why)
{
    request->reply.outcome = outcome;
    snprintf(request->reply.why, sizeof request->reply.why, "%s", why);
}

static void shed(Request *request, const char *why)
{
    request->server->overloads++;
    fail(request, OUTCOME_UNAVAILABLE, why);
}

static void score(Request *request)
{
    Server *server = request->server;
    scoring_answer(&server->scoring, request->route, &request->body, &request->reply);
    if (request->received <= TINY_BODY && request->reply.outcome == OUTCOME_OK)
        server->tiny_is_quick = request->reply.seconds < QUICK_SECONDS;
}

/* A client may also close only its sending side and still read the reply, so a request that has not
 * waited long is scored in any case. */
static bool is_abandoned(const Request *request, double waited)
{
    struct pollfd client = {request->socket, POLLRDHUP, 0};
    return waited > ABANDONED_AFTER_SECONDS && poll(&client, 1, 0) > 0;
}

/* Returns false if the request is not to be scored, and has its reply. */
static bool leave_queue(Request *request, bool is_cancelled)
{
    double waited = clock_seconds() - request->queued_at;
    request->server->queue_microseconds += (uint64_t)(waited * 1e6);
    if (is_cancelled)
        fail(request, OUTCOME_UNAVAILABLE, STOPPING);
    else if (is_abandoned(request, waited))
        shed(request, "the client closed the connection while the request waited");
    else
        return true;
    return false;
}

static double share_of_batch(const Work *work)
{
    const Request *request = (const Request *)work;
    if (request->route != ROUTE_SCORE)
        return INFINITY;
    return batch_policy_share(&request->server->scoring.batching, request->received);
}

/* If each thread took a request and then waited for the GPU, few would be left to batch. */
static bool is_exclusive(const Work *work)
{
    const Scoring *scoring = &((const Request *)work)->server->scoring;
    return scoring->is_on_gpu && batch_policy_is_active(&scoring->batching);
}

static void score_queued(Work *const *batch, size_t count, bool is_cancelled)
{
    static_assert((int)MOST_WORK_IN_BATCH == MOST_BATCHED_REQUESTS, "the queue makes the batches");
    Bytes *bodies[MOST_WORK_IN_BATCH];
    Reply *replies[MOST_WORK_IN_BATCH];
    Request *last = NULL;
    size_t wanted = 0;
    for (size_t i = 0; i < count; i++) {
        Request *request = (Request *)batch[i];
        if (!leave_queue(request, is_cancelled))
            continue;
        last = request;
        bodies[wanted] = &request->body;
        replies[wanted++] = &request->reply;
    }
    if (wanted > 1)
        scoring_answer_batch(&last->server->scoring, bodies, replies, wanted);
    else if (last)
        score(last);
}

static void resume(Work *work)
{
    Request *request = (Request *)work;
    struct MHD_Connection *connection = request->connection;
    request->has_reply = true;
    MHD_resume_connection(connection);
}

static bool is_quick(const Request *request)
{
    const Server *server = request->server;
    return request->received <= TINY_BODY && server->tiny_is_quick &&
           !hot_reload_status(server->scoring.reload).is_updating;
}

/* Takes a request whose body is complete. Returns false if the queue has it now, and true if it
 * has its reply. */
static bool dispatch(Request *request)
{
    Server *server = request->server;
    if (request->too_large) {
        fail(request, OUTCOME_TOO_LARGE, TOO_LARGE);
    } else if (request->out_of_memory || !bytes_try_append(&request->body, "", 0)) {
        fail(request, OUTCOME_UNAVAILABLE, NO_MEMORY_FOR_REQUEST);
    } else if (request->over_budget) {
        shed(request, "other requests fill serve.body_memory; try again");
    } else if (is_quick(request)) {
        score(request);
    } else if (!work_queue_reserve(server->queue)) {
        shed(request,
             server->is_stopping ? STOPPING : "other requests fill serve.max_queue; try again");
    } else {
        request->queued_at = clock_seconds();
        request->socket =
            MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
                ->connect_fd;
        MHD_suspend_connection(request->connection);
        work_queue_add(server->queue, &request->work);
        return false;
    }
    return true;
}

typedef struct MetricsReply {
    const Server *server;
    double version, ids;
    Bytes page;
} MetricsReply;

static bool write_metrics(void *argument, Error *error)
{
    (void)error;
    MetricsReply *reply = argument;
    const Server *server = reply->server;
    Bytes *page = &reply->page;
    scoring_write_metrics(&server->scoring, page);
    prometheus_single(page, "overload_refusals_total",
                      "Requests refused for want of room, or whose client left the queue.",
                      (double)server->overloads);
    prometheus_single(page, "queue_length", "Requests that wait for a scoring thread.",
                      (double)work_queue_waiting(server->queue));
    prometheus_single(page, "queue_seconds_total", "Time that requests have waited in the queue.",
                      (double)server->queue_microseconds / 1e6);
    prometheus_single(page, "model_version", "The version being served, or 0.", reply->version);
    prometheus_single(page, "table_ids", "Rows in its embedding table.", reply->ids);
    prometheus_single(page, "chain_broken", "1 while a newer version cannot be loaded.",
                      server->broken);
    return true;
}

static enum MHD_Result report(Server *server, struct MHD_Connection *connection, bool health)
{
    ReloadStatus status = hot_reload_status(server->scoring.reload);
    if (health && status.has_model)
        return http_say(connection, MHD_HTTP_OK, "ok");
    if (health)
        return http_say(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "there is no model yet");

    Error error;
    MetricsReply reply = {server, (double)status.version, (double)status.ids, {0}};
    if (!scoring_try_write(write_metrics, &reply, &error))
        return http_say(connection, MHD_HTTP_SERVICE_UNAVAILABLE, error.message);
    enum MHD_Result result =
        http_reply(connection, MHD_HTTP_OK, reply.page.data, reply.page.size, NULL);
    bytes_free(&reply.page);
    return result;
}

static enum MHD_Result refuse_method(struct MHD_Connection *connection, bool takes_post)
{
    const char *text = takes_post ? "use POST\n" : "use GET\n";
    return http_reply(connection, MHD_HTTP_METHOD_NOT_ALLOWED, text, strlen(text),
                      (const char *const[]){"Allow", takes_post ? "POST" : "GET, HEAD", NULL});
}

static enum MHD_Result answer_without_body(Server *server, struct MHD_Connection *connection,
                                           const char *url, const char *method)
{
    bool is_health = !strcmp(url, "/healthz"), is_openapi = !strcmp(url, "/openapi.json");
    if (!is_health && !is_openapi && strcmp(url, "/metrics") != 0)
        return http_say(connection, MHD_HTTP_NOT_FOUND,
                        "the routes are /score, /rank, /metrics, /healthz and /openapi.json");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return refuse_method(connection, false);
    if (!is_openapi)
        return report(server, connection, is_health);
    return http_reply(connection, MHD_HTTP_OK, OPENAPI_DOCUMENT, strlen(OPENAPI_DOCUMENT),
                      (const char *const[]){"Content-Type", "application/json", NULL});
}

/* Refuses a request by its headers if possible, before its body is read. A full queue is no reason
 * to: the connection would have to be closed, and a client that is still sending would see an error
 * in place of the status. */
static enum MHD_Result begin(Server *server, struct MHD_Connection *connection, const char *url,
                             const char *method, void **state)
{
    Route route = strcmp(url, "/rank") ? ROUTE_SCORE : ROUTE_RANK;
    if (route == ROUTE_SCORE && strcmp(url, "/score") != 0)
        return answer_without_body(server, connection, url, method);
    if (strcmp(method, "POST") != 0)
        return refuse_method(connection, true);
    if (!is_authorised(server, connection))
        return refuse(server, connection, route, OUTCOME_DENIED,
                      "the bearer token is missing or wrong");
    const char *length = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Content-Length");
    if (length && strtoull(length, NULL, 10) > server->config->serve.max_body)
        return refuse(server, connection, route, OUTCOME_TOO_LARGE, TOO_LARGE);
    Request *request = *state = calloc(1, sizeof *request);
    if (!request)
        return refuse(server, connection, route, OUTCOME_UNAVAILABLE, NO_MEMORY_FOR_REQUEST);
    request->server = server;
    request->connection = connection;
    request->route = route;
    server->in_flight++;
    return MHD_YES;
}

static void discard_body(Server *server, Request *request)
{
    bytes_free(&request->body);
    server->body_bytes -= request->charged;
    request->charged = 0;
}

static uint64_t body_budget(const Config *config)
{
    return config->serve.body_memory ? config->serve.body_memory
                                     : MAXIMUM(config->serve.max_body, USUAL_BODY_MEMORY);
}

static void receive(Server *server, Request *request, const char *piece, size_t size)
{
    request->received += size;
    request->too_large = request->received > server->config->serve.max_body;
    if (request->out_of_memory || request->over_budget)
        return;
    if (request->received > SMALL_BODY && !request->too_large) {
        size_t more = request->received - request->charged;
        uint64_t total = atomic_fetch_add(&server->body_bytes, more) + more;
        request->charged = request->received;
        request->over_budget = total > body_budget(server->config);
    }
    if (!request->too_large && !request->over_budget)
        request->out_of_memory = !bytes_try_append(&request->body, piece, size);
    if (request->too_large || request->over_budget || request->out_of_memory)
        discard_body(server, request);
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *piece,
                              size_t *size, void **state)
{
    (void)version;
    Server *server = context;
    Request *request = *state;
    if (!request) {
        deadlines_renew(server->deadlines, connection);
        return begin(server, connection, url, method, state);
    }
    if (*size) {
        receive(server, request, piece, *size);
        *size = 0;
        return MHD_YES;
    }
    deadlines_suspend(server->deadlines, connection);
    if (!request->has_reply && !dispatch(request))
        return MHD_YES;
    enum MHD_Result result = send_reply(request);
    discard_body(server, request);
    deadlines_renew(server->deadlines, connection);
    return result;
}

static void end_request(void *context, struct MHD_Connection *connection, void **state,
                        enum MHD_RequestTerminationCode why)
{
    (void)connection, (void)why;
    Request *request = *state;
    if (!request)
        return;
    discard_body(context, request);
    free(request);
    *state = NULL;
    ((Server *)context)->in_flight--;
}

static bool read_tls(Server *server, Error *error)
{
    const char *certificate = server->config->serve.tls_certificate,
               *key = server->config->serve.tls_key;
    if (!certificate != !key)
        return error_usage(error, "serve.tls_certificate and serve.tls_key must be set together");
    return !key || (file_read(certificate, LARGEST_PEM, &server->certificate, error) &&
                    file_read(key, LARGEST_PEM, &server->key, error));
}

static bool start(Server *server, int listener, const char *address, Error *error)
{
    const Config *config = server->config;
    if (body_budget(config) < config->serve.max_body)
        return error_usage(error, "serve.body_memory is less than serve.max_body");
    server->deadlines =
        deadlines_start(listener, config->serve.max_connections, config->serve.timeout, error);
    if (!server->deadlines)
        return false;
    bool secure = server->key.data;
    uint64_t threads =
        MINIMUM(config->job.threads ? config->job.threads : (uint64_t)machine_cores(),
                config->serve.max_connections);
    size_t most_waiting = config->serve.max_queue
                              ? config->serve.max_queue
                              : MAXIMUM(config->serve.max_connections / 2, USUAL_QUEUE);
    server->queue = work_queue_start(
        threads, most_waiting, (WorkFunctions){share_of_batch, is_exclusive, score_queued, resume},
        error);
    if (!server->queue)
        return false;
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener, NULL},
        {MHD_OPTION_THREAD_POOL_SIZE, threads > 1 ? (intptr_t)threads : 0, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)config->serve.max_connections, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, (intptr_t)config->serve.timeout + 1, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BUFFER, NULL},
        {secure ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, server->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, server->key.data},
        {MHD_OPTION_END, 0, NULL}};
    server->daemon = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME | (secure ? MHD_USE_TLS : 0), 0,
        NULL, NULL, answer, server, MHD_OPTION_NOTIFY_COMPLETED, end_request, server,
        MHD_OPTION_NOTIFY_CONNECTION, deadlines_track, server->deadlines, MHD_OPTION_ARRAY, options,
        MHD_OPTION_END);
    if (!server->daemon)
        return error_set(error, "cannot serve on %s%s", address,
                         secure ? "; are the certificate and its key a pair, in PEM?" : "");
    log_info("serving on http%s://%s/score", secure ? "s" : "", address);
    if (!config->serve.token && strncmp(address, "127.", 4) != 0 &&
        strncmp(address, "[::1]", 5) != 0)
        log_warning("anyone who can reach this address may score; set serve.token to require a "
                    "bearer token");
    return true;
}

Server *server_open(const Config *config, const char *address, HotReload *reload, Error *error)
{
    Server *server = memory_allocate(1, sizeof *server);
    server->config = config;
    scoring_open(&server->scoring, reload, config->serve.batch_budget);
    Bytes bound = {0};
    int listener = read_tls(server, error) ? http_listen(address, &bound, error) : -1;
    bool started = listener >= 0 && start(server, listener, bound.data, error);
    bytes_free(&bound);
    if (started)
        return server;
    server_close(server);
    return NULL;
}

void server_close(Server *server)
{
    if (!server)
        return;
    int listener = server->daemon ? MHD_quiesce_daemon(server->daemon) : -1;
    if (listener >= 0)
        shutdown(listener, SHUT_RDWR); /* so that a new client is refused, and does not wait */
    server->is_stopping = true;
    for (int waited = 0; server->in_flight && waited < DRAIN_MILLISECONDS; waited++)
        usleep(1000);
    work_queue_stop(server->queue); /* a daemon must not stop with suspended connections */
    if (server->daemon) {
        MHD_stop_daemon(server->daemon);
        close(listener);
    }
    work_queue_free(server->queue);
    deadlines_stop(server->deadlines);
    scoring_close(&server->scoring);
    bytes_free(&server->certificate);
    bytes_free(&server->key);
    free(server);
}

void server_set_broken(Server *server, bool broken)
{
    server->broken = broken;
}

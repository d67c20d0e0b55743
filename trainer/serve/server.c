#include "trainer/serve/server.h"

#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/model/inference/scorer.h"
#include "trainer/serve/deadlines.h"
#include "trainer/serve/http.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SMALL_BODY = 64 << 10, /* up to this size, a body is outside serve.body_memory */
    USUAL_BODY_MEMORY = 128 << 20,
    LARGEST_PEM = 1 << 20,
    CONNECTION_BUFFER = 128 << 10,
    DRAIN_MILLISECONDS = 5000
};

typedef enum Outcome {
    OUTCOME_OK,
    OUTCOME_BAD,
    OUTCOME_DENIED,
    OUTCOME_TOO_LARGE,
    OUTCOME_UNREADY,
    OUTCOMES
} Outcome;

static const unsigned STATUSES[OUTCOMES] = {MHD_HTTP_OK, MHD_HTTP_BAD_REQUEST,
                                            MHD_HTTP_UNAUTHORIZED, MHD_HTTP_CONTENT_TOO_LARGE,
                                            MHD_HTTP_SERVICE_UNAVAILABLE};

struct Server {
    const Config *config;
    HotReload *reload;
    struct MHD_Daemon *daemon;
    Deadlines *deadlines;
    pthread_key_t scorer; /* each thread's own */
    Bytes certificate, key;
    _Atomic uint64_t outcomes[OUTCOMES], rows, ignored, microseconds, in_flight, body_bytes;
    _Atomic bool broken;
};

static const char NO_MEMORY_FOR_REQUEST[] = "out of memory, reading the request";

typedef struct Request {
    Bytes body;
    size_t received, charged;                   /* `charged` is its part of Server.body_bytes */
    bool too_large, out_of_memory, over_budget; /* the rest of the body is then discarded */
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

static enum MHD_Result refuse(Server *server, struct MHD_Connection *connection, Outcome outcome,
                              const char *why)
{
    static const char *const CHALLENGE[] = {"WWW-Authenticate", "Bearer", NULL};
    server->outcomes[outcome]++;
    char text[sizeof(Error) + 1];
    snprintf(text, sizeof text, "%s\n", why);
    return http_reply(connection, STATUSES[outcome], text, strlen(text),
                      outcome == OUTCOME_DENIED ? CHALLENGE : NULL);
}

static enum MHD_Result refuse_records(Server *server, struct MHD_Connection *connection,
                                      const Error *error)
{
    char why[sizeof *error];
    snprintf(why, sizeof why, "%s%s%s", error->message, *error->hint ? "\n" : "", error->hint);
    return refuse(server, connection, error->kind == ERROR_USAGE ? OUTCOME_BAD : OUTCOME_UNREADY,
                  why);
}

static Scorer *scorer_of_thread(const Server *server, Error *error)
{
    Scorer *scorer = pthread_getspecific(server->scorer);
    if (scorer)
        return scorer;
    scorer = scorer_create(server->reload, error);
    if (scorer && pthread_setspecific(server->scorer, scorer) != 0) {
        scorer_destroy(scorer);
        error_set(error, "out of memory");
        return NULL;
    }
    return scorer;
}

/* Writes a reply's text under a recovery point. Returns false if memory ran out. */
static bool write_reply(Recoverable *write, void *argument, Error *error)
{
    Resources resources = {0};
    RunResult result = recovery_run(&resources, write, argument, error);
    resources_close(&resources);
    return result == RUN_SUCCEEDED;
}

typedef struct ScoresReply {
    const Predictions *predictions;
    Bytes *text; /* the request's buffer, which the request still owns after a failure */
} ScoresReply;

static bool write_scores(void *argument, Error *error)
{
    (void)error;
    const ScoresReply *reply = argument;
    reply->text->size = 0;
    predictions_print(reply->predictions, reply->text);
    return true;
}

static enum MHD_Result score(Server *server, struct MHD_Connection *connection, Request *request)
{
    double start = clock_seconds();
    Error error;
    Scores scores;
    Bytes *text = &request->body;
    if (request->out_of_memory || !bytes_try_append(text, "", 0))
        return refuse(server, connection, OUTCOME_UNREADY, NO_MEMORY_FOR_REQUEST);
    if (request->over_budget)
        return refuse(server, connection, OUTCOME_UNREADY,
                      "other requests fill serve.body_memory; try again");
    Scorer *scorer = scorer_of_thread(server, &error);
    if (!scorer || !scorer_score(scorer, text->data, text->size, &scores, &error))
        return refuse_records(server, connection, &error);
    if (!write_reply(write_scores, &(ScoresReply){scores.predictions, text}, &error))
        return refuse(server, connection, OUTCOME_UNREADY, error.message);

    char version[24], ignored[24];
    snprintf(ignored, sizeof ignored, "%zu", scores.ignored);
    snprintf(version, sizeof version, "%" PRIu64, scores.version);
    server->outcomes[OUTCOME_OK]++;
    server->ignored += scores.ignored;
    server->rows += scores.predictions->count;
    server->microseconds += (uint64_t)((clock_seconds() - start) * 1e6);
    return http_reply(connection, MHD_HTTP_OK, text->data, text->size,
                      (const char *const[]){"X-Model-Version", version,
                                            scores.ignored ? "X-Ignored-Values" : NULL, ignored,
                                            NULL});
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
    prometheus_describe(page, "requests_total", "Requests to /score, by status.");
    for (Outcome outcome = 0; outcome < OUTCOMES; outcome++) {
        char status[12];
        snprintf(status, sizeof status, "%u", STATUSES[outcome]);
        prometheus_sample(page, "requests_total", "status", status,
                          (double)server->outcomes[outcome]);
    }
    prometheus_single(page, "rows_scored_total", "Examples scored.", (double)server->rows);
    prometheus_single(page, "ignored_values_total",
                      "Values in requests whose names are not fields.", (double)server->ignored);
    prometheus_single(page, "scoring_seconds_total", "Time spent on decoding and scoring.",
                      (double)server->microseconds / 1e6);
    prometheus_single(page, "model_version", "The version being served, or 0.", reply->version);
    prometheus_single(page, "table_ids", "Rows in its embedding table.", reply->ids);
    prometheus_single(page, "chain_broken", "1 while a newer version cannot be loaded.",
                      server->broken);
    return true;
}

static enum MHD_Result report(Server *server, struct MHD_Connection *connection, bool health)
{
    const LoadedModel *loaded = hot_reload_acquire(server->reload, NULL);
    double version = loaded ? (double)loaded->version : 0,
           ids = loaded ? (double)model_id_count(loaded->model) : 0;
    hot_reload_release(server->reload);
    if (health)
        return http_say(connection, loaded ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE,
                        loaded ? "ok" : "there is no model yet");

    Error error;
    MetricsReply reply = {server, version, ids, {0}};
    if (!write_reply(write_metrics, &reply, &error))
        return http_say(connection, MHD_HTTP_SERVICE_UNAVAILABLE, error.message);
    enum MHD_Result result =
        http_reply(connection, MHD_HTTP_OK, reply.page.data, reply.page.size, NULL);
    bytes_free(&reply.page);
    return result;
}

static const char TOO_LARGE[] = "the request is larger than serve.max_body";

/* Refuses a request by its headers if possible, before its body is read. */
static enum MHD_Result begin(Server *server, struct MHD_Connection *connection, const char *url,
                             const char *method, void **state)
{
    bool is_score = !strcmp(url, "/score"), is_health = !strcmp(url, "/healthz");
    if (!is_score && !is_health && strcmp(url, "/metrics") != 0)
        return http_say(connection, MHD_HTTP_NOT_FOUND,
                        "the routes are /score, /metrics and /healthz");
    bool is_get = !strcmp(method, "GET") || !strcmp(method, "HEAD");
    if (is_score ? strcmp(method, "POST") != 0 : !is_get)
        return http_say(connection, MHD_HTTP_METHOD_NOT_ALLOWED, is_score ? "use POST" : "use GET");
    if (!is_score)
        return report(server, connection, is_health);
    if (!is_authorised(server, connection))
        return refuse(server, connection, OUTCOME_DENIED, "the bearer token is missing or wrong");
    const char *length = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Content-Length");
    if (length && strtoull(length, NULL, 10) > server->config->serve.max_body)
        return refuse(server, connection, OUTCOME_TOO_LARGE, TOO_LARGE);
    *state = calloc(1, sizeof(Request));
    if (!*state)
        return refuse(server, connection, OUTCOME_UNREADY, NO_MEMORY_FOR_REQUEST);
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
    enum MHD_Result result = request->too_large
                                 ? refuse(server, connection, OUTCOME_TOO_LARGE, TOO_LARGE)
                                 : score(server, connection, request);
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

static void end_scorer(void *scorer)
{
    scorer_destroy(scorer);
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
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener, NULL},
        {MHD_OPTION_THREAD_POOL_SIZE, threads > 1 ? (intptr_t)threads : 0, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)config->serve.max_connections, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, (intptr_t)config->serve.timeout + 1, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BUFFER, NULL},
        {secure ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, server->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, server->key.data},
        {MHD_OPTION_END, 0, NULL}};
    server->daemon =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | (secure ? MHD_USE_TLS : 0), 0,
                         NULL, NULL, answer, server, MHD_OPTION_NOTIFY_COMPLETED, end_request,
                         server, MHD_OPTION_NOTIFY_CONNECTION, deadlines_track, server->deadlines,
                         MHD_OPTION_ARRAY, options, MHD_OPTION_END);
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
    server->reload = reload;
    pthread_key_create(&server->scorer, end_scorer);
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
    if (server->daemon) {
        int listener = MHD_quiesce_daemon(server->daemon);
        for (int waited = 0; server->in_flight && waited < DRAIN_MILLISECONDS; waited++)
            usleep(1000);
        MHD_stop_daemon(server->daemon);
        close(listener);
    }
    deadlines_stop(server->deadlines);
    pthread_key_delete(server->scorer);
    bytes_free(&server->certificate);
    bytes_free(&server->key);
    free(server);
}

void server_set_broken(Server *server, bool broken)
{
    server->broken = broken;
}

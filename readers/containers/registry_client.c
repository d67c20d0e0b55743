#include "readers/containers/registry_client.h"

#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/loader/known_schemas.h"
#include "readers/formats/stated_schema.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONNECT_SECONDS = 10, REQUEST_SECONDS = 30 };
enum { FIRST_PAUSE_MILLISECONDS = 100, LONGEST_PAUSE_MILLISECONDS = 5000 };

typedef struct Request {
    const RegistryClient *client;
    Bytes body;
    long status;
    bool is_refused; /* the login, the certificate or the address is wrong */
} Request;

static size_t keep_body(char *bytes, size_t size, size_t count, void *context)
{
    Request *request = context;
    if (request->body.size + size * count > LARGEST_SCHEMA)
        return 0;
    bytes_append(&request->body, bytes, size * count);
    return size * count;
}

static int check_stop(void *context, curl_off_t total, curl_off_t done, curl_off_t to_send,
                      curl_off_t sent)
{
    (void)total, (void)done, (void)to_send, (void)sent;
    return await_readable(((const Request *)context)->client->stop, 0);
}

static void start_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

static CURLcode configure(CURL *curl, const char *url, Request *request)
{
    const __typeof__(request->client->config->registry) *settings =
        &request->client->config->registry;
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)REQUEST_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, request);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_stop);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, request);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    const struct {
        CURLoption option;
        const char *text;
    } texts[] = {{CURLOPT_URL, url},
                 {CURLOPT_USERAGENT, "pipeline"},
                 {CURLOPT_USERNAME, settings->username},
                 {CURLOPT_PASSWORD, settings->password},
                 {CURLOPT_CAINFO, settings->ca_file}};
    CURLcode code = CURLE_OK;
    for (size_t i = 0; !code && i < COUNT_OF(texts); i++)
        if (texts[i].text)
            code = curl_easy_setopt(curl, texts[i].option, texts[i].text);
    return code;
}

/* Redirects are not followed, so the login goes to no other host. */
static bool transfer(Request *request, const char *url, Error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    CURL *curl = curl_easy_init();
    if (!curl)
        return error_set(error, "libcurl cannot start");
    char why[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, why);
    CURLcode code = configure(curl, url, request);
    if (!code)
        code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &request->status);
    curl_easy_cleanup(curl);
    bool is_untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    request->is_refused = is_untrusted || code == CURLE_URL_MALFORMAT;
    if (!code)
        return true;
    if (code == CURLE_WRITE_ERROR)
        return error_set(error, "the answer is larger than 16 MB");
    error_set(error, "%s", *why ? why : curl_easy_strerror(code));
    if (is_untrusted)
        error_hint(error, "registry.ca_file names the certificate to trust.");
    return false;
}

/* An error's body is not shown, since a server may repeat the login in it. */
static json_t *read_answer(Request *request, Error *error)
{
    if (request->status == 401 || request->status == 403) {
        request->is_refused = true;
        error_set(error, "it refuses the login, with status %ld", request->status);
        error_hint(error, "Check registry.username and registry.password.");
        return NULL;
    }
    if (request->status != 200) {
        error_set(error, "it %s, with status %ld",
                  request->status == 404 ? "has no such schema" : "fails", request->status);
        return NULL;
    }
    json_t *whole = json_loadb(request->body.data, request->body.size, 0, NULL), *answer = NULL;
    if (json_is_string(json_object_get(whole, "schema")))
        answer = json_pack("{sO sO* sO*}", "schema", json_object_get(whole, "schema"), "schemaType",
                           json_object_get(whole, "schemaType"), "references",
                           json_object_get(whole, "references"));
    json_decref(whole);
    if (!answer)
        error_set(error, "its answer holds no schema");
    return answer;
}

/* Tries each of the registry's addresses once. The error is the last one's. */
static json_t *ask(const RegistryClient *client, const char *path, bool *is_refused, Error *error)
{
    Strings addresses = {0};
    strings_split(&addresses, client->config->data.registry, ',');
    json_t *answer = NULL;
    *is_refused = true;
    for (size_t i = 0; !answer && i < addresses.count; i++) {
        const char *address = addresses.items[i];
        size_t size = strlen(address);
        char *url =
            string_format("%s%s%s", address, size && address[size - 1] == '/' ? "" : "/", path);
        Request request = {.client = client};
        bytes_reserve(&request.body, 0);
        if (transfer(&request, url, error))
            answer = read_answer(&request, error);
        if (!answer)
            error_prefix(error, "%s: the registry at %s", client->subject, address);
        *is_refused &= request.is_refused;
        bytes_free(&request.body);
        free(url);
    }
    strings_free(&addresses);
    return answer;
}

static void report_wait(const RegistryClient *client, double waited, const Error *cause)
{
    bool is_long = waited >= client->config->kafka.connect_timeout;
    StreamHealth health = {is_long ? STREAM_FAILED : STREAM_RETRYING, ""};
    snprintf(health.cause, sizeof health.cause, "%.*s", (int)sizeof health.cause - 1,
             cause->message);
    known_schemas_set_wait(&health);
}

static json_t *ask_until_answered(const RegistryClient *client, const char *path, Error *error)
{
    double start = clock_seconds(), timeout = client->config->registry.timeout;
    Reminder reminder = {0};
    for (int pause = FIRST_PAUSE_MILLISECONDS;;
         pause = MINIMUM(2 * pause, LONGEST_PAUSE_MILLISECONDS)) {
        bool is_refused;
        json_t *answer = ask(client, path, &is_refused, error);
        if (answer && pause > FIRST_PAUSE_MILLISECONDS)
            log_info("%s: the registry has answered", client->subject);
        if (answer)
            return answer;
        double waited = clock_seconds() - start;
        if (is_refused && !known_schemas_has_answered())
            return NULL;
        if (timeout > 0 && waited >= timeout) {
            error_hint(error, "That has lasted for registry.timeout.");
            return NULL;
        }
        if (!await_readable(client->stop, 0) && reminder_is_due(&reminder))
            log_warning("%s; waiting for the schema", error->message);
        report_wait(client, waited, error);
        int left = timeout > 0 ? (int)MINIMUM(1000 * (timeout - waited) + 1, pause) : pause;
        if (await_readable(client->stop, left)) {
            error_set(error, "stopped");
            return NULL;
        }
    }
}

json_t *registry_get(const RegistryClient *client, const char *path, Error *error)
{
    json_t *answer = known_schemas_find(path);
    if (answer)
        return answer;
    if (!client->config->data.registry) {
        error_usage(error, "%s is not in the checkpoint, and data.registry is not set",
                    client->subject);
        return NULL;
    }
    answer = ask_until_answered(client, path, error);
    known_schemas_set_wait(NULL);
    if (answer)
        known_schemas_add(client->config, path, answer);
    return answer;
}

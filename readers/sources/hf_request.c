#include "readers/sources/hf_request.h"

#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"

#include <ctype.h>
#include <curl/curl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MOST_RETRIES = 5,
    LONGEST_BACKOFF = 8,
    LONGEST_RETRY_AFTER = 600,
    HEAD_SECONDS = 10,
    STALLED_SECONDS = 60,
    LONGEST_TIMEOUT = 86400,
    LARGEST_TOKEN_FILE = 1 << 16
};

typedef struct Download {
    CURL *curl;
    int file;
    const char *path;
    curl_off_t written;
    bool has_no_ranges;
    Error *error;
} Download;

static const char *variable(const char *name, const char *usual)
{
    const char *value = getenv(name);
    return value && *value ? value : usual;
}

static bool is_set(const char *name)
{
    const char *value = variable(name, "0");
    return strchr("1tTyY", *value) || !strcasecmp(value, "on");
}

static long seconds_of(const char *name, long usual)
{
    long seconds = strtol(variable(name, "0"), NULL, 10);
    return seconds > 0 ? MINIMUM(seconds, LONGEST_TIMEOUT) : usual;
}

static Path path_of(const char *name, Path usual)
{
    const char *value = variable(name, usual.text);
    if (!strncmp(value, "~/", 2))
        return path_join(variable("HOME", "."), value + 2);
    Path path;
    snprintf(path.text, sizeof path.text, "%s", value);
    return path;
}

static Path home_folder(void)
{
    Path caches = path_of("XDG_CACHE_HOME", path_join(variable("HOME", "."), ".cache"));
    return path_of("HF_HOME", path_join(caches.text, "huggingface"));
}

Path hf_cache_folder(void)
{
    return path_of("HF_HUB_CACHE",
                   path_of("HUGGINGFACE_HUB_CACHE", path_join(home_folder().text, "hub")));
}

const char *hf_endpoint(void)
{
    return variable("HF_ENDPOINT", "https://huggingface.co");
}

const char *hf_offline_variable(void)
{
    const char *name = variable("HF_HUB_OFFLINE", NULL) ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return is_set(name) ? name : NULL;
}

/* Leaves `token` empty if there is none. Spaces and line breaks are no part of a token. */
static void read_token(Bytes *token)
{
    if (is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return;
    const char *stated = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", NULL));
    Path path = path_of("HF_TOKEN_PATH", path_join(home_folder().text, "token"));
    Error error;
    if (stated) {
        bytes_append(token, stated, strlen(stated));
    } else if (file_exists(path.text) && !file_read(path.text, LARGEST_TOKEN_FILE, token, &error)) {
        log_once("warning: no token is sent to the hub: %s", error.message);
        token->size = 0;
    }
    size_t size = 0;
    for (size_t i = 0; i < token->size; i++)
        if (isgraph((unsigned char)token->data[i]))
            token->data[size++] = token->data[i];
    token->size = size;
    bytes_append(token, "", 0);
}

void hf_copy_tag(char to[LONGEST_HUB_TAG], const char *text)
{
    size_t size = 0;
    for (text += strncmp(text, "W/", 2) ? 0 : 2; *text && size + 1 < LONGEST_HUB_TAG; text++)
        if (isalnum((unsigned char)*text))
            to[size++] = *text;
    to[size] = '\0';
}

/* Replies count from 0, and -1 is the last. */
static const char *header_of(CURL *curl, const char *name, int reply)
{
    struct curl_header *header;
    if (curl_easy_header(curl, name, 0, CURLH_HEADER, reply, &header) != CURLHE_OK)
        return "";
    return header->value;
}

/* The hub's own header reads: "resolvers";r=REQUESTS LEFT;t=SECONDS UNTIL THERE ARE MORE. */
static double read_retry_after(CURL *curl, long status)
{
    const char *limit = strstr(header_of(curl, "RateLimit", -1), "r=0;t=");
    if (limit && status == 429)
        return (double)strtoul(limit + strlen("r=0;t="), NULL, 10);
    const char *after = header_of(curl, "Retry-After", -1);
    if (isdigit((unsigned char)*after))
        return (double)strtoul(after, NULL, 10);
    time_t date = curl_getdate(after, NULL);
    return date < 0 ? -1 : MAXIMUM(difftime(date, time(NULL)), 0);
}

/* Only the last reply's ETag is the file's. A redirect's ETag describes the redirect itself. */
static void read_reply(CURL *curl, HubReply *reply)
{
    long redirects = 0;
    curl_off_t size = -1;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &redirects);
    curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
    for (int i = 0; i <= redirects; i++) {
        if (!*reply->commit)
            hf_copy_tag(reply->commit, header_of(curl, "X-Repo-Commit", i));
        if (!*reply->tag)
            hf_copy_tag(reply->tag, header_of(curl, "X-Linked-ETag", i));
    }
    if (!*reply->tag && reply->status == 200)
        hf_copy_tag(reply->tag, header_of(curl, "ETag", -1));
    hf_copy_tag(reply->error_code, header_of(curl, "X-Error-Code", -1));
    reply->size = size;
    reply->retry_after = read_retry_after(curl, reply->status);
    reply->is_transient = reply->status == 408 || reply->status == 429 || reply->status == 500 ||
                          (reply->status >= 502 && reply->status <= 504);
}

/* The body of a refusal is dropped. */
static size_t write_body(char *bytes, size_t size, size_t count, void *context)
{
    Download *download = context;
    long status = 0;
    curl_easy_getinfo(download->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200 && status != 206)
        return size * count;
    if (!file_write_at(download->file, download->path, bytes, size * count,
                       (uint64_t)download->written, download->error))
        return 0;
    download->written += (curl_off_t)(size * count);
    return size * count;
}

static int check_stop(void *unused, curl_off_t total, curl_off_t done, curl_off_t to_send,
                      curl_off_t sent)
{
    (void)unused, (void)total, (void)done, (void)to_send, (void)sent;
    return signals_received();
}

static bool is_transient(CURLcode result)
{
    static const CURLcode CODES[] = {CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT,
                                     CURLE_OPERATION_TIMEDOUT,   CURLE_PARTIAL_FILE,
                                     CURLE_SEND_ERROR,           CURLE_RECV_ERROR,
                                     CURLE_GOT_NOTHING,          CURLE_HTTP2,
                                     CURLE_HTTP2_STREAM,         CURLE_RANGE_ERROR};
    for (size_t i = 0; i < COUNT_OF(CODES); i++)
        if (result == CODES[i])
            return true;
    return false;
}

static void set_options(CURL *curl, Download *download)
{
    long head_seconds = seconds_of("HF_HUB_ETAG_TIMEOUT", HEAD_SECONDS);
    long stalled_seconds = seconds_of("HF_HUB_DOWNLOAD_TIMEOUT", STALLED_SECONDS);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 8L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_stop);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (!download) {
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
        curl_easy_setopt(curl, CURLOPT_TIMEOUT, head_seconds);
        return;
    }
    download->curl = curl;
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, stalled_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stalled_seconds);
    curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, download->written);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, write_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, download);
}

/* One request: a HEAD if there is no download. libcurl does not send the token on to another host.
 */
static bool transfer(const char *url, Download *download, HubReply *reply, Error *error)
{
    static bool has_started;
    *reply = (HubReply){.retry_after = -1};
    has_started = has_started || curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
    CURL *curl = has_started ? curl_easy_init() : NULL;
    if (!curl)
        return error_set(error, "libcurl cannot start: it is out of memory, or its TLS is broken");
    char why[CURL_ERROR_SIZE] = "";
    Bytes token = {0};
    read_token(&token);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, why);
    set_options(curl, download);
    if (token.size)
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);

    /* libcurl copies these strings, so setting them can fail. */
    const struct {
        CURLoption option;
        const char *text;
    } texts[] = {{CURLOPT_URL, url},
                 {CURLOPT_USERAGENT, "pipeline"},
                 {CURLOPT_CAINFO, variable("CURL_CA_BUNDLE", variable("SSL_CERT_FILE", NULL))},
                 {CURLOPT_XOAUTH2_BEARER, token.size ? token.data : NULL}};
    CURLcode result = CURLE_OK;
    for (size_t i = 0; result == CURLE_OK && i < COUNT_OF(texts); i++)
        if (texts[i].text)
            result = curl_easy_setopt(curl, texts[i].option, texts[i].text);
    if (result == CURLE_OK)
        result = curl_easy_perform(curl);
    read_reply(curl, reply);
    curl_easy_cleanup(curl);
    bytes_free(&token);

    /* libcurl fails on any reply to a resumed request that has no range, a refusal included. */
    if (result == CURLE_OK || (result == CURLE_RANGE_ERROR && reply->status >= 400))
        return true;
    if (result == CURLE_RANGE_ERROR && download) { /* this server sends only whole files */
        download->has_no_ranges = true;
        reply->retry_after = 0;
    }
    reply->status = 0;
    reply->is_transient = is_transient(result);
    if (result == CURLE_WRITE_ERROR)
        return false; /* write_body has set the error */
    return error_set(error, "cannot download %s: %s", url, *why ? why : curl_easy_strerror(result));
}

bool hf_request_refuse(const char *url, const HubReply *reply, Error *error)
{
    error_set(error, "%s answers with status %ld%s%s", url, reply->status,
              *reply->error_code ? ", " : "", reply->error_code);
    if (!strcmp(reply->error_code, "RevisionNotFound"))
        return error_hint(error, "After @ comes a branch, a tag or a commit of that model.");
    if (!strcmp(reply->error_code, "GatedRepo"))
        return error_hint(error,
                          "The model is gated. Accept its terms on the hub, and set HF_TOKEN "
                          "or run `hf auth login`.");
    if (reply->is_transient)
        return error_hint(error, "The hub is busy or failing. Try again later.");
    return error_hint(error, "Check the name. For a private model, set HF_TOKEN or run `hf auth "
                             "login`.");
}

bool hf_sleep(double seconds, Error *error)
{
    enum { STEP_MILLISECONDS = 50 };
    for (double end = clock_seconds() + seconds; !signals_received() && clock_seconds() < end;)
        poll(NULL, 0, STEP_MILLISECONDS);
    return !signals_received() || error_set(error, "the download was interrupted");
}

/* `error` says why the try failed. Returns false if there is to be no other. */
static bool wait_to_retry(const HubReply *reply, int retry, Error *error)
{
    if (!reply->is_transient || retry == MOST_RETRIES)
        return false;
    if (reply->retry_after > LONGEST_RETRY_AFTER)
        return error_hint(error, "The hub asks for a wait of %.0f s. Try again then.",
                          reply->retry_after);
    double seconds =
        reply->retry_after >= 0 ? reply->retry_after : MINIMUM(1 << retry, LONGEST_BACKOFF);
    log_warning("%s; trying again in %.0f s", error->message, seconds);
    return hf_sleep(seconds, error);
}

bool hf_request_head(const char *url, bool retries, HubReply *reply, Error *error)
{
    for (int retry = 0;; retry++) {
        bool is_answered = transfer(url, NULL, reply, error);
        if (!retries || !reply->is_transient)
            return is_answered;
        if (is_answered)
            hf_request_refuse(url, reply, error);
        if (!wait_to_retry(reply, retry, error))
            return false;
    }
}

/* libcurl cannot detect truncation in a reply that has no length, so the size is compared with the
 * HEAD's. */
static bool try_download(const char *url, int64_t size, Download *download, HubReply *reply,
                         Error *error)
{
    if (!transfer(url, download, reply, error))
        return false;
    if (reply->status != 200 && reply->status != 206)
        return hf_request_refuse(url, reply, error);
    if (size < 0 || download->written == size)
        return true;
    reply->is_transient = download->written < size;
    return error_set(error, "cannot download %s: it ends after %lld of %lld bytes", url,
                     (long long)download->written, (long long)size);
}

/* A try that has received something is followed at once by another. One that gets further than all
 * before it starts the count of retries anew. */
bool hf_request_save(const char *url, int64_t size, const char *path, Error *error)
{
    Download download = {.file = file_begin(path, error), .path = path, .error = error};
    bool is_saved = false;
    curl_off_t furthest = 0;
    for (int retry = 0; download.file >= 0; retry++) {
        HubReply reply;
        if (download.has_no_ranges)
            download.written = 0;
        curl_off_t start = download.written;
        if ((is_saved = try_download(url, size, &download, &reply, error)))
            break;
        if (download.written > furthest)
            retry = 0;
        if (download.written > start)
            reply.retry_after = 0;
        furthest = MAXIMUM(furthest, download.written);
        if (!wait_to_retry(&reply, retry, error))
            break;
    }
    return file_end(download.file, path, is_saved, error);
}

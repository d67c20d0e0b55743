#include "readers/sources/hf_hub.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "readers/tokenizers/tokenizer.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LONGEST_TAG = 128, CONNECT_SECONDS = 20, STALLED_SECONDS = 60 };

static const char PREFIX[] = "hf:", WEIGHTS[] = "model.safetensors";

typedef struct Repository {
    const char *name;
    Path folder;
    char commit[LONGEST_TAG]; /* empty until it is known */
} Repository;

/* The replies to a HEAD request give the commit and the content's hash. A mirror may leave those
 * headers out of a GET. */
typedef struct Download {
    char commit[LONGEST_TAG], linked_tag[LONGEST_TAG], tag[LONGEST_TAG];
    long status;
    curl_off_t announced, written; /* bytes; the first is -1 if the HEAD gave none */
    int file;
    const char *temporary;
    Error *error;
} Download;

static const char *variable(const char *name, const char *usual)
{
    const char *value = getenv(name);
    return value && *value ? value : usual;
}

static Path cache_folder(void)
{
    Path user = path_join(variable("HOME", "."), ".cache");
    Path home = path_join(variable("XDG_CACHE_HOME", user.text), "huggingface");
    Path hub = path_join(variable("HF_HOME", home.text), "hub");
    return path_join(variable("HF_HUB_CACHE", hub.text), ".");
}

/* Copies an ETag or commit id. It becomes a file name, so only letters and digits are kept. */
static void keep_tag(char *to, Slice text)
{
    size_t size = 0;
    for (size_t i = text.size > 2 && !memcmp(text.text, "W/", 2) ? 2 : 0;
         i < text.size && size + 1 < LONGEST_TAG; i++)
        if (isalnum((unsigned char)text.text[i]))
            to[size++] = text.text[i];
    to[size] = '\0';
}

/* Keeps a header of one reply, unless an earlier reply has given it. Replies count from 0. */
static void keep_header(CURL *curl, const char *name, int reply, char *to)
{
    struct curl_header *header;
    if (!*to && curl_easy_header(curl, name, 0, CURLH_HEADER, reply, &header) == CURLHE_OK)
        keep_tag(to, (Slice){header->value, strlen(header->value)});
}

/* Only the last reply's ETag is the file's. A redirect's ETag describes the redirect itself. */
static void keep_headers(CURL *curl, Download *download)
{
    long redirects = 0;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &redirects);
    for (int reply = 0; reply <= redirects; reply++) {
        keep_header(curl, "X-Repo-Commit", reply, download->commit);
        keep_header(curl, "X-Linked-ETag", reply, download->linked_tag);
    }
    keep_header(curl, "ETag", -1, download->tag);
}

static size_t write_body(char *bytes, size_t size, size_t count, void *context)
{
    Download *download = context;
    if (!file_write_at(download->file, download->temporary, bytes, size * count,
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

/* libcurl does not send the token on to another host. */
static bool transfer(const char *url, bool only_headers, Download *download, Error *error)
{
    static bool has_started;
    has_started = has_started || curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
    CURL *curl = has_started ? curl_easy_init() : NULL;
    if (!curl)
        return error_set(error, "libcurl cannot start: it is out of memory, or its TLS is broken");
    char why[CURL_ERROR_SIZE] = "";
    const char *token = variable("HF_TOKEN", NULL);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, why);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 8L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALLED_SECONDS);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)only_headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, write_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, download);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_stop);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (token)
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);

    /* libcurl copies these strings, so setting them can fail. */
    const struct {
        CURLoption option;
        const char *text;
    } texts[] = {{CURLOPT_URL, url},
                 {CURLOPT_USERAGENT, "pipeline"},
                 {CURLOPT_CAINFO, variable("CURL_CA_BUNDLE", variable("SSL_CERT_FILE", NULL))},
                 {CURLOPT_XOAUTH2_BEARER, token}};
    CURLcode result = CURLE_OK;
    for (size_t i = 0; result == CURLE_OK && i < COUNT_OF(texts); i++)
        if (texts[i].text)
            result = curl_easy_setopt(curl, texts[i].option, texts[i].text);
    if (result == CURLE_OK)
        result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &download->status);
    if (only_headers)
        curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &download->announced);
    keep_headers(curl, download);
    curl_easy_cleanup(curl);
    if (result == CURLE_OK)
        return true;
    if (result == CURLE_WRITE_ERROR)
        return false; /* write_body has set the error */
    return error_set(error, "cannot download %s: %s", url, *why ? why : curl_easy_strerror(result));
}

/* libcurl cannot detect truncation in a reply that has no length, so the size is compared with the
 * HEAD's. */
static bool save(const char *url, Download *download, Error *error)
{
    download->file = file_begin(download->temporary, error);
    bool saved = download->file >= 0 && transfer(url, false, download, error);
    if (saved && download->status == 200 && download->written < download->announced)
        saved = error_set(error, "cannot download %s: it ends after %lld of %lld bytes", url,
                          (long long)download->written, (long long)download->announced);
    return file_end(download->file, download->temporary, saved, error);
}

static Path snapshot_of(const Repository *repository, const char *kind)
{
    return path_join(path_join(repository->folder.text, kind).text, repository->commit);
}

static bool put_in_place(Repository *repository, const char *name, const Download *download,
                         Error *error)
{
    Path references = path_join(repository->folder.text, "refs");
    if (!*repository->commit) {
        memcpy(repository->commit, download->commit, LONGEST_TAG);
        if (!folder_create(references.text, error) ||
            !file_replace(path_join(references.text, "main").text, repository->commit,
                          strlen(repository->commit), error))
            return false;
    }
    const char *tag = *download->linked_tag ? download->linked_tag : download->tag;
    Path snapshot = snapshot_of(repository, "snapshots"), link = path_join(snapshot.text, name);
    if (!folder_create(snapshot.text, error))
        return false;
    if (!*tag)
        return file_move(download->temporary, link.text, error);
    Path blob = path_join(path_join(repository->folder.text, "blobs").text, tag);
    if (!file_move(download->temporary, blob.text, error))
        return false;
    if (symlink(path_join("../../blobs", tag).text, link.text) != 0 && errno != EEXIST)
        return error_system(error, "cannot create %s", link.text);
    return true;
}

static bool download_file(Repository *repository, const char *name, bool is_needed, Error *error)
{
    Path blobs = path_join(repository->folder.text, "blobs"),
         absent = snapshot_of(repository, ".no_exist");
    char *url =
        string_format("%s/%s/resolve/%s/%s", variable("HF_ENDPOINT", "https://huggingface.co"),
                      repository->name, *repository->commit ? repository->commit : "main", name);
    /* Containers that share a cache may have the same process id. */
    uint64_t suffix;
    if (getentropy(&suffix, sizeof suffix) != 0)
        suffix = (uint64_t)getpid();
    char *temporary = string_format("%s/%016" PRIx64 ".incomplete", blobs.text, suffix);
    Download download = {.temporary = temporary, .error = error};
    bool done = folder_create(blobs.text, error) && transfer(url, true, &download, error) &&
                (download.status != 200 || save(url, &download, error));
    if (done && download.status == 200 && (*download.commit || *repository->commit))
        done = put_in_place(repository, name, &download, error);
    else if (done && download.status == 404 && !is_needed)
        done = folder_create(absent.text, error) &&
               file_create(path_join(absent.text, name).text, "", 0, error);
    else if (done)
        done = (error_set(error, "%s answers with status %ld", url, download.status),
                error_hint(error, "Check the name. The model needs %s, and a private one HF_TOKEN.",
                           name));
    unlink(temporary);
    free(temporary);
    free(url);
    return done;
}

static bool has(const Repository *repository, const char *kind, const char *name)
{
    return *repository->commit &&
           file_exists(path_join(snapshot_of(repository, kind).text, name).text);
}

static bool is_offline(void)
{
    const char *value = variable("HF_HUB_OFFLINE", "0");
    return strchr("1tTyY", *value) || !strcasecmp(value, "on");
}

static bool fetch(Repository *repository, const char *name, bool is_needed, Error *error)
{
    if (has(repository, "snapshots", name) || (!is_needed && has(repository, ".no_exist", name)))
        return true;
    if (is_offline())
        return !is_needed ||
               error_set(error, "%s is not in the cache, and HF_HUB_OFFLINE is set", name);
    if (!strcmp(name, WEIGHTS))
        log_info("downloading %s", repository->name);
    return download_file(repository, name, is_needed, error);
}

static bool is_name(const char *name)
{
    const char *slash = strchr(name, '/');
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && at != slash && !strchr("-_.", *at))
            return false;
    return isalnum((unsigned char)*name) && strlen(name) < 200 &&
           (!slash || isalnum((unsigned char)slash[1]));
}

bool hf_hub_resolve(const char *name, bool with_weights, Path *folder, Error *error)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0 || file_exists(name))
        return snprintf(folder->text, sizeof folder->text, "%s", name), true;
    Repository repository = {.name = name + strlen(PREFIX)};
    if (!is_name(repository.name))
        return error_usage(error, "%s is not of the form hf:OWNER/NAME", name);
    size_t owner = strcspn(repository.name, "/");
    char *entry = string_format("models--%.*s%s%s", (int)owner, repository.name,
                                repository.name[owner] ? "--" : "",
                                repository.name + owner + (repository.name[owner] != '\0'));
    repository.folder = path_join(cache_folder().text, entry);
    free(entry);
    Bytes reference = {0};
    if (file_read(path_join(repository.folder.text, "refs/main").text, LONGEST_TAG, &reference,
                  &(Error){0}))
        keep_tag(repository.commit, (Slice){reference.data, reference.size});
    bytes_free(&reference);

    /* The lists of tokens are needed only where there is no tokenizer.json. */
    bool found = fetch(&repository, "config.json", true, error) &&
                 fetch(&repository, "tokenizer_config.json", false, error);
    static const char *const CHOICES[] = {"tokenizer.json", "vocab.txt", "merges.txt"};
    for (size_t i = 0;
         found && i < COUNT_OF(CHOICES) && (!i || !has(&repository, "snapshots", CHOICES[i - 1]));
         i++)
        found = fetch(&repository, CHOICES[i], false, error) &&
                (i < 2 || fetch(&repository, "vocab.json", false, error));
    found = found && (!with_weights || fetch(&repository, WEIGHTS, true, error));
    *folder = snapshot_of(&repository, "snapshots");
    return found || error_prefix(error, "%s", name);
}

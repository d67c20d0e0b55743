/* The thread watches the job's published/ folder, and shares nothing with the trainer. Its state is
 * the trainer's again once it has been joined. */
#include "trainer/checkpoint/uploader.h"

#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "trainer/checkpoint/stored_chain.h"
#include "trainer/model/io/model_dir.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { POLL_PAUSE = 50, PAUSE_AFTER_FAILURE = 1000 }; /* in milliseconds */
enum { LONGEST_CHECKSUMS = 1 << 20 };

struct Uploader {
    const Output *output;
    Path prefix;
    uint64_t uploaded; /* the newest of the job's versions that the store has */
    bool wants_pruning;
    int stop;
    pthread_t thread;
    bool is_running;
};

static Patience patience_of(const Uploader *uploader, int stop)
{
    return (Patience){uploader->output->config->job.store_timeout, stop};
}

static bool upload_new_versions(Uploader *uploader, int stop, Error *error)
{
    const char *folder = uploader->output->published.text, *prefix = uploader->prefix.text;
    Patience patience = patience_of(uploader, stop);
    PublishedVersion *links;
    size_t count;
    bool is_done = delta_chain_list(folder, &links, &count, error);
    for (size_t i = 0; is_done && i < count && !await_readable(stop, 0); i++) {
        if (links[i].version <= uploader->uploaded)
            continue;
        is_done = stored_chain_add(prefix, links[i], delta_chain_path(folder, links[i]).text,
                                   patience, error);
        if (is_done)
            uploader->uploaded = links[i].version;
        uploader->wants_pruning |= is_done && links[i].is_base;
    }
    free(links);
    if (is_done && uploader->wants_pruning) {
        is_done =
            stored_chain_prune(prefix, uploader->output->config->publish.keep, patience, error);
        uploader->wants_pruning = !is_done;
    }
    return is_done;
}

static void *keep_uploading(void *argument)
{
    Uploader *uploader = argument;
    Reminder reminder = {0};
    for (int pause = 0; !await_readable(uploader->stop, pause);) {
        Error error;
        bool is_done = upload_new_versions(uploader, uploader->stop, &error);
        if (is_done)
            reminder = (Reminder){0};
        else if (!await_readable(uploader->stop, 0) && reminder_is_due(&reminder))
            log_warning("cannot publish to %s: %s", uploader->prefix.text, error.message);
        pause = is_done ? POLL_PAUSE : PAUSE_AFTER_FAILURE;
    }
    return NULL;
}

/* An earlier run may have been killed before it had uploaded all that it published. */
static bool find_uploaded(Uploader *uploader, Error *error)
{
    const char *prefix = uploader->prefix.text;
    Patience patience = patience_of(uploader, -1);
    PublishedVersion *stored;
    size_t count;
    bool is_known = stored_chain_list(prefix, patience, &stored, &count, error);
    while (is_known && count-- > 0 && !uploader->uploaded) {
        bool is_complete = false;
        if (file_exists(delta_chain_path(uploader->output->published.text, stored[count]).text))
            is_known =
                stored_chain_is_complete(prefix, stored[count], patience, &is_complete, error);
        uploader->uploaded = is_complete ? stored[count].version : 0;
    }
    free(stored);
    return is_known;
}

bool uploader_check_settings(const Config *config, Error *error)
{
    const char *url = config->publish.to;
    if (!url)
        return true;
    if (!object_store_is_url(url))
        return error_usage(error, "publish.to must start with s3://");
    return object_store_check_url(url, error) || error_prefix(error, "publish.to");
}

bool uploader_open(Uploader **result, const Output *output, Error *error)
{
    const char *url = output->config->publish.to;
    if (!url)
        return true;
    Uploader *uploader = *result = memory_allocate(1, sizeof *uploader);
    *uploader = (Uploader){
        .output = output, .prefix = stored_chain_prefix(url), .stop = eventfd(0, EFD_CLOEXEC)};
    if (uploader->stop < 0)
        return error_system(error, "publish.to");
    if (!find_uploaded(uploader, error))
        return error_prefix(error, "%s", uploader->prefix.text);
    if (output->config->publish.every == 0)
        return true;
    uploader->is_running =
        thread_start(&uploader->thread, "uploader", keep_uploading, uploader, error);
    return uploader->is_running;
}

static void stop_thread(Uploader *uploader)
{
    if (!uploader->is_running)
        return;
    eventfd_write(uploader->stop, 1);
    pthread_join(uploader->thread, NULL);
    uploader->is_running = false;
}

void uploader_close(Uploader *uploader)
{
    if (!uploader)
        return;
    stop_thread(uploader);
    if (uploader->stop >= 0)
        close(uploader->stop);
    free(uploader);
}

/* The job's model/, or the quantized copy of it that quantized_export has put in published/. */
static bool find_final_model(const Output *output, Path *folder, Error *error)
{
    PublishedVersion *links;
    size_t count;
    bool is_listed = delta_chain_list(output->published.text, &links, &count, error);
    *folder = count ? delta_chain_path(output->published.text, links[count - 1]) : output->model;
    free(links);
    return is_listed;
}

static bool holds_model(const Uploader *uploader, const char *folder, PublishedVersion link,
                        bool *is_same, Error *error)
{
    Path url = path_join(delta_chain_path(uploader->prefix.text, link).text, CHECKSUMS_JSON);
    Path path = path_join(folder, CHECKSUMS_JSON);
    Patience patience = patience_of(uploader, -1);
    Bytes own = {0}, stored = {0};
    ObjectStatus status;
    bool is_known = file_read(path.text, LONGEST_CHECKSUMS, &own, error) &&
                    object_store_look_up(url.text, patience, is_same, &status, error);
    *is_same = is_known && *is_same && status.size == own.size;
    if (*is_same) {
        is_known = object_store_read(url.text, 0, own.size, bytes_reserve(&stored, own.size),
                                     patience, error);
        *is_same = is_known && !memcmp(own.data, stored.data, own.size);
    }
    bytes_free(&own);
    bytes_free(&stored);
    return is_known;
}

static bool upload_model(const Uploader *uploader, Error *error)
{
    const char *prefix = uploader->prefix.text;
    Patience patience = patience_of(uploader, -1);
    Path folder;
    if (!find_final_model(uploader->output, &folder, error))
        return false;
    PublishedVersion *stored, link = {(uint64_t)timestamp_now(), true};
    size_t count;
    bool is_done = stored_chain_list(prefix, patience, &stored, &count, error), is_there = false;
    if (is_done && count) {
        link.version = MAXIMUM(link.version, stored[count - 1].version + 1);
        is_done = holds_model(uploader, folder.text, stored[count - 1], &is_there, error);
    }
    free(stored);
    if (!is_done || is_there)
        return is_done;
    if (!stored_chain_add(prefix, link, folder.text, patience, error))
        return false;
    log_info("published the model as %s", delta_chain_path(prefix, link).text);
    return stored_chain_prune(prefix, uploader->output->config->publish.keep, patience, error);
}

bool uploader_finish(Uploader *uploader, bool is_finished, Error *error)
{
    if (!uploader)
        return true;
    stop_thread(uploader);
    Error failure;
    bool is_done = true;
    if (uploader->output->config->publish.every > 0)
        is_done = upload_new_versions(uploader, -1, &failure);
    else if (is_finished)
        is_done = upload_model(uploader, &failure);
    if (is_done)
        return true;
    error_prefix(&failure, "cannot publish to %s", uploader->prefix.text);
    if (is_finished)
        *error = failure;
    else
        log_warning("%s", failure.message);
    return !is_finished;
}

/* Requests to Hugging Face's hub, with the token and the timeouts that its own client would use. */
#pragma once

#include "pipeline/base/files.h"

enum { LONGEST_HUB_TAG = 128 };

typedef struct HubReply {
    long status;                                        /* 0 if there was no whole reply */
    char commit[LONGEST_HUB_TAG], tag[LONGEST_HUB_TAG]; /* the tag is the hash of the content */
    char error_code[LONGEST_HUB_TAG];                   /* such as EntryNotFound */
    int64_t size;                                       /* -1 if it is not stated */
    double retry_after;                                 /* in seconds; -1 if it is not stated */
    bool is_transient;                                  /* another try may succeed */
} HubReply;

/* A HEAD request, following redirects. Any status counts as success. With `retries`, a request that
 * fails for a transient reason is made up to five more times. */
bool hf_request_head(const char *url, bool retries, HubReply *reply, Error *error);

/* Downloads to a new file, with retries that go on from where the last try ended. `size` is that of
 * the HEAD's reply, since a mirror may leave it out of a GET's. */
bool hf_request_save(const char *url, int64_t size, const char *path, Error *error);

/* Explains a reply whose status is not 200. Returns false. */
bool hf_request_refuse(const char *url, const HubReply *reply, Error *error);

/* Copies an ETag or a commit's hash. It becomes a file's name, so only letters and digits are kept.
 */
void hf_copy_tag(char to[LONGEST_HUB_TAG], const char *text);

/* The settings that come from the environment. */
const char *hf_endpoint(void);
Path hf_cache_folder(void);
const char *hf_offline_variable(void); /* the name of the one that forbids requests, or NULL */

/* Sleeps, and returns false if a signal has asked the process to stop. */
bool hf_sleep(double seconds, Error *error);

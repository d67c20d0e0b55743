/* Recovery points, which turn running out of memory into an error. libpipeline and `serve` use
 * them, so that the code which they share with training need not check each allocation.
 *
 * recovery_run calls a function, and records each resource that the thread acquires meanwhile: heap
 * blocks, mappings, descriptors, streams and iconv converters. If an allocation fails, the function
 * is interrupted: longjmp returns to recovery_run, as in libpng and Lua. The data structures that
 * the function was changing may then be inconsistent, so the caller does not read or destroy them.
 * It calls resources_close, which releases everything that was recorded.
 *
 * Resources are recorded by recovery_wrappers.c, to which the linker sends calls such as malloc and
 * free (tools/rules.mk). Code that can run under a recovery point has three rules:
 *
 *   - It does not allocate while it holds a lock or runs under pthread_once, and starts no thread.
 *   - It stores what it allocates only in the object that is being built or used. A scorer must not
 *     store an allocation in the model, or in a static variable.
 *   - It acquires resources only through memory.h and the functions that have wrappers.
 *
 * tests/e2e/test_library.py checks the library's imported symbols, and fails each allocation. */
#pragma once

#include "pipeline/base/error.h"

#include <stddef.h>
#include <stdint.h>

/* The resources of one object, such as a model or a scorer. Start from a zeroed one. One thread
 * uses it at a time, and it may be moved between runs. */
typedef struct Resources {
    struct Resource *slots; /* a hash table with linear probing */
    size_t count, capacity;
    bool was_interrupted;
} Resources;

typedef enum RunResult { RUN_SUCCEEDED, RUN_FAILED, RUN_INTERRUPTED } RunResult;
typedef bool Recoverable(void *argument, Error *error);

/* Calls `function`. Unless it succeeds, `error` says why. Runs may be nested. With NULL for
 * `resources`, no recovery point is set. */
RunResult recovery_run(Resources *resources, Recoverable *function, void *argument, Error *error);

/* Ends the record. If any run was interrupted, it releases every resource that is still held.
 * Otherwise those resources stay with the data structures that point to them. */
void resources_close(Resources *resources);

/* Whether this thread is under a recovery point. */
bool recovery_is_active(void);

/* Returns to this thread's innermost recovery point, which must exist, with this error. */
_Noreturn void recovery_interrupt(const Error *error);

/* The rest is for functions that acquire and release resources. Outside a run they do nothing.
 * A handle is an address, or another number that is not 0 and cannot be an address. */
typedef void Release(uintptr_t handle, size_t size);

/* Call recovery_prepare before acquiring a resource, so that recovery_add cannot fail. */
void recovery_prepare(void);
void recovery_add(uintptr_t handle, size_t size, Release *release);
void recovery_remove(uintptr_t handle);

/* For realloc. The resource keeps its owner. */
void recovery_move(uintptr_t from, uintptr_t to);

#include "pipeline/base/recovery.h"

#include <setjmp.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { SMALLEST_TABLE = 64 };

typedef struct Resource {
    uintptr_t handle; /* 0 in an empty slot */
    size_t size;
    Release *release;
} Resource;

typedef struct RecoveryPoint {
    jmp_buf jump;
    Resources *resources;
    Error *error;
    struct RecoveryPoint *outer;
} RecoveryPoint;

/* In a library that was loaded by dlopen, glibc allocates the other kinds of thread-local storage
 * on first use, and ends the process if it cannot. */
static _Thread_local RecoveryPoint *innermost __attribute__((tls_model("initial-exec")));

RunResult recovery_run(Resources *resources, Recoverable *function, void *argument, Error *error)
{
    if (!resources)
        return function(argument, error) ? RUN_SUCCEEDED : RUN_FAILED;
    RecoveryPoint point;
    point.resources = resources;
    point.error = error;
    point.outer = innermost;
    if (setjmp(point.jump))
        return RUN_INTERRUPTED;
    innermost = &point;
    bool succeeded = function(argument, error);
    innermost = point.outer;
    return succeeded ? RUN_SUCCEEDED : RUN_FAILED;
}

bool recovery_is_active(void)
{
    return innermost;
}

_Noreturn void recovery_interrupt(const Error *error)
{
    RecoveryPoint *point = innermost;
    innermost = point->outer;
    point->resources->was_interrupted = true;
    if (point->error != error)
        *point->error = *error;
    longjmp(point->jump, 1);
}

static size_t home_slot(const Resources *resources, uintptr_t handle)
{
    return (size_t)((uint64_t)handle * 0x9e3779b97f4a7c15 >> 32) & (resources->capacity - 1);
}

/* The slot that has the handle, or else the empty slot where it belongs. */
static Resource *find_slot(const Resources *resources, uintptr_t handle)
{
    size_t at = home_slot(resources, handle);
    while (resources->slots[at].handle && resources->slots[at].handle != handle)
        at = (at + 1) & (resources->capacity - 1);
    return &resources->slots[at];
}

static void insert(Resources *resources, Resource resource)
{
    *find_slot(resources, resource.handle) = resource;
    resources->count++;
}

/* Later entries of the probe sequence move back into the gap, so no tombstones are needed. */
static void erase(Resources *resources, const Resource *slot)
{
    Resource *slots = resources->slots;
    size_t mask = resources->capacity - 1, gap = (size_t)(slot - slots);
    for (size_t at = (gap + 1) & mask; slots[at].handle; at = (at + 1) & mask) {
        size_t distance = (at - home_slot(resources, slots[at].handle)) & mask;
        if (distance >= ((at - gap) & mask)) {
            slots[gap] = slots[at];
            gap = at;
        }
    }
    slots[gap].handle = 0;
    resources->count--;
}

/* The compiler assumes that calloc and free read no variable of this file, but their wrappers do.
 * The barriers keep it from dropping or moving the assignment. */
static void set_innermost(RecoveryPoint *point)
{
    atomic_signal_fence(memory_order_seq_cst);
    innermost = point;
    atomic_signal_fence(memory_order_seq_cst);
}

void recovery_prepare(void)
{
    RecoveryPoint *point = innermost;
    if (!point || 2 * point->resources->count < point->resources->capacity)
        return;
    Resources *resources = point->resources, old = *resources;
    size_t capacity = old.capacity ? 2 * old.capacity : SMALLEST_TABLE;

    /* The table itself is not recorded. */
    set_innermost(NULL);
    Resource *slots = calloc(capacity, sizeof *slots);
    if (slots) {
        *resources = (Resources){slots, 0, capacity, old.was_interrupted};
        for (size_t i = 0; i < old.capacity; i++)
            if (old.slots[i].handle)
                insert(resources, old.slots[i]);
        free(old.slots);
    }
    set_innermost(point);
    if (!slots) {
        error_out_of_memory(point->error, capacity * sizeof *slots);
        recovery_interrupt(point->error);
    }
}

void recovery_add(uintptr_t handle, size_t size, Release *release)
{
    if (innermost)
        insert(innermost->resources, (Resource){handle, size, release});
}

void recovery_move(uintptr_t from, uintptr_t to)
{
    for (const RecoveryPoint *point = innermost; point; point = point->outer) {
        if (!point->resources->count)
            continue;
        const Resource *slot = find_slot(point->resources, from);
        if (!slot->handle)
            continue;
        Resource moved = {to, slot->size, slot->release};
        erase(point->resources, slot);
        if (to)
            insert(point->resources, moved);
        return;
    }
}

void recovery_remove(uintptr_t handle)
{
    recovery_move(handle, 0);
}

void resources_close(Resources *resources)
{
    for (size_t i = 0; resources->was_interrupted && i < resources->capacity; i++) {
        const Resource *resource = &resources->slots[i];
        if (resource->handle)
            resource->release(resource->handle, resource->size);
    }
    free(resources->slots);
    *resources = (Resources){0};
}

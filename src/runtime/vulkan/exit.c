#include "runtime/vulkan/exit.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/vulkan/gpu.h"

/* Long work, or a wait for a signal that never comes, must not keep the process alive. */
#define PATIENCE_NS UINT64_C(10000000000)

static _Atomic unsigned watched;
static _Atomic bool exiting;

static pthread_mutex_t awaited_lock = PTHREAD_MUTEX_INITIALIZER;
static vs_vulkan_gpu *awaited;

static void note_exit(void)
{
    bool gone = vs_vulkan_gone();
    exiting = true;
    if (gone)
        return;
    pthread_mutex_lock(&awaited_lock);
    for (vs_vulkan_gpu *gpu = awaited; gpu; gpu = gpu->next_awaited)
        vs_vulkan_drain(gpu, PATIENCE_NS);
    pthread_mutex_unlock(&awaited_lock);
}

void vs_vulkan_watch_exit(vs_milestone reached)
{
    if (!(atomic_fetch_or(&watched, reached) & reached) && atexit(note_exit) != 0)
        atomic_fetch_and(&watched, ~(unsigned)reached);
}

void vs_vulkan_await_at_exit(vs_vulkan_gpu *gpu)
{
    pthread_mutex_lock(&awaited_lock);
    gpu->next_awaited = awaited;
    awaited = gpu;
    pthread_mutex_unlock(&awaited_lock);
}

void vs_vulkan_forget_at_exit(vs_vulkan_gpu *gpu)
{
    pthread_mutex_lock(&awaited_lock);
    vs_vulkan_gpu **link = &awaited;
    while (*link && *link != gpu)
        link = &(*link)->next_awaited;
    if (*link)
        *link = gpu->next_awaited;
    pthread_mutex_unlock(&awaited_lock);
}

bool vs_vulkan_exiting(void)
{
    return exiting;
}

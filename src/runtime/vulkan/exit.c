#include "runtime/vulkan/exit.h"

#include <stdatomic.h>
#include <stdlib.h>

static _Atomic unsigned watched;
static _Atomic bool exiting;

static void note_exit(void)
{
    exiting = true;
}

void vs_vulkan_watch_exit(vs_milestone reached)
{
    if (!(atomic_fetch_or(&watched, reached) & reached) && atexit(note_exit) != 0)
        atomic_fetch_and(&watched, ~(unsigned)reached);
}

bool vs_vulkan_exiting(void)
{
    return exiting;
}

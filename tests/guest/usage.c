#include "guest/usage.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <unistd.h>

#include "guest/faults.h"
#include "guest/guest.h"

static int64_t entries_in(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        fail_with("cannot list %s", path);
    int64_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static int64_t mapped_bytes(void)
{
    malloc_trim(0); /* Or the free top of the heap would count. */
    char pages[32] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(pages, sizeof pages, file))
        fail_with("cannot read /proc/self/statm");
    fclose(file);
    return strtoll(pages, NULL, 10) * sysconf(_SC_PAGESIZE);
}

usage measure_usage(void)
{
    usleep(50000); /* A thread that was joined stays listed for a moment. */
    return (usage){.allocations = live_allocations(),
                   .files = entries_in("/proc/self/fd"),
                   .threads = entries_in("/proc/self/task"),
                   .heap = (int64_t)mallinfo2().uordblks,
                   .mapped = mapped_bytes()};
}

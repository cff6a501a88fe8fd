/* Memory with POSIX calls, and with Linux's mremap where there is one. */
#include "base/pages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/status.h"

#define HUGE_PAGE ((size_t)2 << 20)

static size_t whole_pages(size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

void *vs_pages_allocate(size_t bytes, size_t alignment)
{
    bool large = bytes >= 4 * HUGE_PAGE;
    void *memory = NULL;
    if (posix_memalign(&memory, large ? HUGE_PAGE : alignment, bytes) != 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    if (large)
        madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}

void vs_pages_discard(const void *start, size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t before = -(uintptr_t)start % page;
    if (bytes >= before + page)
        madvise((char *)start + before, (bytes - before) / page * page, MADV_DONTNEED);
}

static voisin_status no_memory(size_t size)
{
    return vs_fail(VOISIN_ERROR_MEMORY, "out of host memory for %zu bytes", size);
}

/* Maps zeroed pages that start at a huge page's boundary. Returns NULL on failure. */
static char *map_aligned(size_t size, int protection)
{
    char *mapped = mmap(NULL, size + HUGE_PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    size_t skipped = -(uintptr_t)mapped % HUGE_PAGE;
    if (skipped)
        munmap(mapped, skipped);
    munmap(mapped + skipped + size, HUGE_PAGE - skipped);
    return mapped + skipped;
}

/* Reranking reads rows at random, and with small pages would miss the TLB on nearly every one. */
static void prefer_huge_pages(const vs_pages *pages)
{
#ifdef MADV_HUGEPAGE
    if (pages->size - pages->file_size >= 2 * HUGE_PAGE)
        madvise(pages->address + pages->file_size, pages->size - pages->file_size, MADV_HUGEPAGE);
#else
    (void)pages;
#endif
}

voisin_status vs_pages_create(vs_pages *pages, size_t size)
{
    *pages =
        (vs_pages){map_aligned(whole_pages(size), PROT_READ | PROT_WRITE), whole_pages(size), 0};
    if (!pages->address)
        return no_memory(size);
    prefer_huge_pages(pages);
    return VOISIN_OK;
}

/* Without MAP_NORESERVE, making the pages writable would fail for a file larger than memory. */
voisin_status vs_pages_map(vs_pages *pages, const vs_file_handle *file, size_t offset, size_t size)
{
    char *mapped =
        mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_NORESERVE, file->descriptor, (off_t)offset);
    if (mapped == MAP_FAILED)
        return vs_fail_system("cannot map", errno);
    *pages = (vs_pages){mapped, whole_pages(size), whole_pages(size)};
    return VOISIN_OK;
}

bool vs_pages_can_resize(void)
{
#ifdef MREMAP_FIXED
    return true;
#else
    return false;
#endif
}

static bool move(char *from, size_t size, char *to, size_t new_size)
{
#ifdef MREMAP_FIXED
    return mremap(from, size, new_size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED;
#else
    (void)from, (void)size, (void)to, (void)new_size;
    return false;
#endif
}

/* Moves the pages into `to`, which is new address space of `size` bytes. The system moves one
 * mapping at a time, and a failure between two moves would split the content. So where there is a
 * file, only the file's mapping is moved, and the part after it is copied. That part is the rows
 * added since the file was mapped. */
static bool move_and_grow(const vs_pages *pages, char *to, size_t size)
{
    size_t file = pages->file_size, rest = pages->size - file;
    if (!file)
        return move(pages->address, rest, to, size);
    if (mprotect(to + file, size - file, PROT_READ | PROT_WRITE) != 0 ||
        !move(pages->address, file, to, file))
        return false;
    memcpy(to + file, pages->address + file, rest);
    if (rest)
        munmap(pages->address + file, rest);
    return true;
}

voisin_status vs_pages_resize(vs_pages *pages, size_t size)
{
    size = whole_pages(size);
    if (size < pages->size) {
        munmap(pages->address + size, pages->size - size);
        *pages = (vs_pages){pages->address, size, VS_MIN(pages->file_size, size)};
        return VOISIN_OK;
    }
    if (pages->file_size && mprotect(pages->address, pages->file_size, PROT_READ | PROT_WRITE) != 0)
        return no_memory(size);
    if (size == pages->size)
        return VOISIN_OK;
    char *to = map_aligned(size, PROT_NONE);
    if (!to)
        return no_memory(size);
    if (!move_and_grow(pages, to, size)) {
        munmap(to, size);
        return no_memory(size);
    }
    *pages = (vs_pages){to, size, pages->file_size};
    prefer_huge_pages(pages);
    return VOISIN_OK;
}

void vs_pages_free(vs_pages *pages)
{
    munmap(pages->address, pages->size);
}

#include "index/runs.h"

#include "base/alloc.h"

voisin_status vs_runs_reserve(vs_runs *runs, int64_t more)
{
    if (runs->list && runs->count + more <= runs->room)
        return VOISIN_OK;
    int64_t room = 2 * runs->count + more;
    vs_run *list = vs_realloc(runs->list, (size_t)room, sizeof *list);
    if (!list)
        return VOISIN_ERROR_MEMORY;
    *runs = (vs_runs){list, runs->count, room};
    return VOISIN_OK;
}

void vs_runs_push(vs_runs *runs, int member, int64_t local, int64_t count)
{
    int64_t first = 0;
    if (runs->count) {
        vs_run *last = &runs->list[runs->count - 1];
        if (last->member == member) {
            last->count += count;
            return;
        }
        first = last->first + last->count;
    }
    if (count)
        runs->list[runs->count++] = (vs_run){first, local, count, member};
}

const vs_run *vs_runs_find(const vs_runs *runs, int64_t position, bool local)
{
    int64_t at = 0;
    for (int64_t beyond = runs->count; beyond - at > 1;) {
        int64_t middle = at + (beyond - at) / 2;
        if ((local ? runs->list[middle].local : runs->list[middle].first) <= position)
            at = middle;
        else
            beyond = middle;
    }
    return &runs->list[at];
}

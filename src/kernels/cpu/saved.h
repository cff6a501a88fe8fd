/* What index files need from the CPU back end. A file holds the CPU's screen and one segment over
 * all the rows, byte for byte as they lie in memory, so that a mapped index searches them in place.
 *
 * A layout is a number that tells which bytes those are. A file's section is used only if its
 * layout is the reader's own. So raise a version below with any change to what it covers. */
#ifndef VS_KERNELS_CPU_SAVED_H
#define VS_KERNELS_CPU_SAVED_H

#include "kernels/cpu/cpu.h"

#define VS_SCREEN_VERSION 1 /* Covers the screen's header, a vs_panel, and an IVF segment. */
#define VS_TREE_VERSION 1   /* Covers all of a tree's buffer. */

/* The layout of a screen and of an IVF segment, whose codes depend on the SIMD level. */
static inline uint64_t vs_screen_layout(const voisin_device *device)
{
    const vs_code_format *format = &vs_level_of(device)->format;
    return VS_SCREEN_VERSION | (uint64_t)format->limit << 16 | (uint64_t)format->zero << 24 |
           (uint64_t)format->int16_lanes << 32;
}

/* screen.c */

#define VS_SCREEN_SAMPLES 127 /* At most. */

/* The quantiser of so many rows is fitted to this number n of them: those numbered count * i / n.
 */
int64_t vs_screen_samples(int64_t count);

/* The bytes of a screen before its panels. */
size_t vs_screen_header_bytes(const vs_rows *rows);

/* Fills the header of the rows' screen, from so many of them. */
void vs_screen_fit(const voisin_device *device, const vs_rows *rows, int64_t samples);

/* lists.c */

/* The row numbers of an IVF segment, list by list. Its panels have the rows in that order. */
const int32_t *vs_lists_order(const vs_rows *rows, const vs_segment *segment);

/* Each checks a segment over all the rows that came from a file, and has the right size. If it
 * passes, a search stays within its buffers and ends, whatever else is wrong with the segment. */
bool vs_lists_are_safe(const vs_rows *rows, const vs_segment *segment);
bool vs_tree_is_safe(const vs_rows *rows, const vs_segment *segment); /* tree_build.c */

/* Whether all the values are from 0 to below `limit`. */
static inline bool vs_all_below(const int32_t *values, int64_t count, int64_t limit)
{
    int bad = 0;
    for (int64_t i = 0; i < count; i++)
        bad |= (uint32_t)values[i] >= (uint32_t)limit;
    return !bad;
}

#endif

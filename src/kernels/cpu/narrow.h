/* Narrowing rows and queries to int8 codes, with the terms of the bound that docs/cpu.md derives.
 * Everything here needs the default floating-point environment. */
#ifndef VS_KERNELS_CPU_NARROW_H
#define VS_KERNELS_CPU_NARROW_H

#include "kernels/cpu/level.h"
#include "kernels/cpu/row.h"

/* The space in which vectors are narrowed. The bound holds for any finite centre, and any power of
 * two from 2^-160 to 2^160 as the scale: a good fit only makes it tight. */
typedef struct vs_frame {
    const vs_format *format;
    voisin_metric metric;
    int64_t dim;
    const float *centre; /* For cosine, among rows of unit length. */
    double scale;        /* Takes a typical centred row to about unit length. */
} vs_frame;

/* A narrowed query. Its probe's margin is `slope * cutoff + intercept`, rounded up. */
typedef struct vs_bound {
    vs_probe probe;
    double slope, intercept;
} vs_bound;

/* What a row is multiplied by before it is centred: 1, or for cosine the inverse of its norm. */
double vs_frame_gain(const vs_frame *frame, vs_row row);

/* Fills a panel with rows of zeros. */
void vs_panel_clear(const vs_frame *frame, vs_panel *panel);

/* Narrows a finite row into place `slot` of a panel. */
void vs_narrow_row(const vs_frame *frame, vs_row row, vs_panel *panel, int slot);

/* Narrows a finite query, and writes its part of a vs_tile's `codes` and `starts`. */
vs_bound vs_narrow_query(const vs_frame *frame, const float *query, int8_t *codes,
                         uint16_t *starts);

/* The margin that keeps every row whose key, before rounding, is at most `cutoff`. */
float vs_bound_margin(const vs_bound *bound, double cutoff);

#endif

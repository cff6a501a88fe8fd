/* The CUDA back end's entries in the vs_kernels table, which kernels.h specifies. */
#ifndef VS_KERNELS_CUDA_ENTRIES_H
#define VS_KERNELS_CUDA_ENTRIES_H

#include "kernels/kernels.h"

vs_store_entry vs_cuda_store;
vs_move_entry vs_cuda_move;
vs_screen_sizer vs_cuda_screen_bytes;
vs_screen_entry vs_cuda_update_screen;
vs_coarse_limiter vs_cuda_coarse_limit;
vs_tree_chooser vs_cuda_tree_pays;
vs_wide_tree_chooser vs_cuda_wide_tree_pays;
vs_segment_sizer vs_cuda_tree_bytes, vs_cuda_lists_bytes;
vs_segment_entry vs_cuda_tree_build, vs_cuda_lists_build;
vs_scan_sizer vs_cuda_scan_bytes, vs_cuda_tree_scan_bytes, vs_cuda_lists_scan_bytes;
vs_scan_entry vs_cuda_scan, vs_cuda_tree_scan, vs_cuda_lists_scan;
vs_scan_sizer vs_cuda_hamming_bytes;
vs_scan_entry vs_cuda_hamming;
vs_match_sizer vs_cuda_match_bytes;
vs_match_entry vs_cuda_match;
vs_tally_entry vs_cuda_tally;
vs_assign_sizer vs_cuda_assign_bytes;
vs_assign_entry vs_cuda_assign;
vs_group_sizer vs_cuda_group_bytes;
vs_group_entry vs_cuda_group;
vs_average_sizer vs_cuda_average_bytes;
vs_average_entry vs_cuda_average;
vs_draw_sizer vs_cuda_draw_bytes;
vs_draw_entry vs_cuda_draw;
extern const struct vs_grid_kernels vs_cuda_grid;
extern const struct vs_pq_kernels vs_cuda_pq;
extern const struct vs_linking_kernels vs_cuda_linking;

#endif

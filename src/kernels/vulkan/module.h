/* The list of the Vulkan search shaders, and the back end's entries in the vs_kernels table, which
 * kernels.h specifies. docs/internals/kernels-vulkan.md describes the design. */
#ifndef VS_KERNELS_VULKAN_MODULE_H
#define VS_KERNELS_VULKAN_MODULE_H

#include <voisin/module.h>

#include "kernels/pq.h"

/* Other builds of some shaders below, for devices that have an optional feature. CMakeLists.txt
 * embeds them first, so they are chosen wherever they can run. */
#define VS_VULKAN_PREFERRED(X) X(vs_mark_grid, "mark_codes.comp DOT_PRODUCTS=1")

/* Each shader's number, its entry point, and its source file in shaders/ with the macros to compile
 * it with. CMakeLists.txt reads this list too. The host code picks a shader's variant by adding to
 * the number of the first, so keep variants in this order. */
#define VS_VULKAN_SHADERS(X)                                                                       \
    X(VS_SHADER_CONVERT, vs_convert, "convert.comp")                                               \
    X(VS_SHADER_MARK, vs_mark, "mark.comp EACH=8")                                                 \
    X(VS_SHADER_MARK_ALIGNED, vs_mark_aligned, "mark.comp EACH=8 ALIGNED=1")                       \
    X(VS_SHADER_MARK_DOUBLED, vs_mark_doubled, "mark.comp EACH=16 ALIGNED=1")                      \
    X(VS_SHADER_MARK_F64, vs_mark_f64, "mark.comp EACH=8 FLOAT64=1")                               \
    X(VS_SHADER_MARK_F64_ALIGNED, vs_mark_f64_aligned, "mark.comp EACH=8 FLOAT64=1 ALIGNED=1")     \
    X(VS_SHADER_MARK_F64_DOUBLED, vs_mark_f64_doubled, "mark.comp EACH=16 FLOAT64=1 ALIGNED=1")    \
    X(VS_SHADER_MARK_GAPS, vs_mark_gaps, "mark.comp EACH=8 GAPS=1")                                \
    X(VS_SHADER_MARK_GAPS_ALIGNED, vs_mark_gaps_aligned, "mark.comp EACH=8 GAPS=1 ALIGNED=1")      \
    X(VS_SHADER_MARK_GAPS_DOUBLED, vs_mark_gaps_doubled, "mark.comp EACH=16 GAPS=1 ALIGNED=1")     \
    X(VS_SHADER_GATHER, vs_gather, "mark.comp EACH=8 GATHER=1")                                    \
    X(VS_SHADER_GATHER_ALIGNED, vs_gather_aligned, "mark.comp EACH=8 GATHER=1 ALIGNED=1")          \
    X(VS_SHADER_GATHER_GAPS, vs_gather_gaps, "mark.comp EACH=8 GATHER=1 GAPS=1")                   \
    X(VS_SHADER_GATHER_GAPS_ALIGNED, vs_gather_gaps_aligned,                                       \
      "mark.comp EACH=8 GATHER=1 GAPS=1 ALIGNED=1")                                                \
    X(VS_SHADER_MARK_GRID, vs_mark_grid, "mark_codes.comp")                                        \
    X(VS_SHADER_MARK_HAMMING, vs_mark_hamming, "mark_codes.comp HAMMING=1")                        \
    X(VS_SHADER_FILTER, vs_filter_marks, "filter.comp")                                            \
    X(VS_SHADER_COUNT_PAIRS, vs_count_pairs, "count.comp")                                         \
    X(VS_SHADER_COLLECT_BY_THREAD, vs_collect_by_thread, "collect_by_thread.comp")                 \
    X(VS_SHADER_COLLECT_BY_THREAD_F64, vs_collect_by_thread_f64,                                   \
      "collect_by_thread.comp FLOAT64=1")                                                          \
    X(VS_SHADER_COLLECT_BY_THREAD_CODES, vs_collect_by_thread_codes,                               \
      "collect_by_thread.comp CODES=1")                                                            \
    X(VS_SHADER_COLLECT_BY_GROUP, vs_collect_by_group, "collect_by_group.comp")                    \
    X(VS_SHADER_COLLECT_BY_GROUP_F64, vs_collect_by_group_f64, "collect_by_group.comp FLOAT64=1")  \
    X(VS_SHADER_COLLECT_BY_GROUP_CODES, vs_collect_by_group_codes,                                 \
      "collect_by_group.comp CODES=1")                                                             \
    X(VS_SHADER_COLLECT_ALL, vs_collect_all, "collect_all.comp")                                   \
    X(VS_SHADER_COLLECT_ALL_F64, vs_collect_all_f64, "collect_all.comp FLOAT64=1")                 \
    X(VS_SHADER_COLLECT_ALL_CODES, vs_collect_all_codes, "collect_all.comp CODES=1")               \
    X(VS_SHADER_ROTATE, vs_rotate, "rotate.comp")                                                  \
    X(VS_SHADER_ENCODE, vs_encode, "encode.comp")                                                  \
    X(VS_SHADER_DECODE, vs_decode, "encode.comp DECODE=1")                                         \
    X(VS_SHADER_PQ_ENCODE, vs_pq_encode_rows, "pq.comp")                                           \
    X(VS_SHADER_PQ_DECODE, vs_pq_decode_rows, "pq.comp DECODE=1")                                  \
    X(VS_SHADER_VISIT, vs_visit, "visit.comp")                                                     \
    X(VS_SHADER_ADMIT, vs_admit, "rerank.comp ADMIT=1")                                            \
    X(VS_SHADER_RERANK, vs_rerank, "rerank.comp")                                                  \
    X(VS_SHADER_RERANK_F64, vs_rerank_f64, "rerank.comp FLOAT64=1")                                \
    X(VS_SHADER_SORT_HEAPS, vs_sort_heaps, "finish.comp SORT_HEAPS=1")                             \
    X(VS_SHADER_WRITE_RESULTS, vs_write_results, "finish.comp")                                    \
    X(VS_SHADER_MERGE_PAIRS, vs_merge_pairs, "merge.comp")                                         \
    X(VS_SHADER_MERGE_ENTRIES, vs_merge_entries, "merge.comp ENTRIES=1")                           \
    X(VS_SHADER_MERGE_POINTS, vs_merge_points, "merge.comp POINTS=1")                              \
    X(VS_SHADER_MERGE_POINTS_F64, vs_merge_points_f64, "merge.comp POINTS=1 FLOAT64=1")            \
    X(VS_SHADER_MAKE_POINTS, vs_make_points, "tree.comp POINTS=1")                                 \
    X(VS_SHADER_MAKE_POINTS_F64, vs_make_points_f64, "tree.comp POINTS=1 FLOAT64=1")               \
    X(VS_SHADER_FIT_BOXES, vs_fit_boxes, "tree.comp")                                              \
    X(VS_SHADER_FIT_BOXES_F64, vs_fit_boxes_f64, "tree.comp FLOAT64=1")                            \
    X(VS_SHADER_OCCUPY, vs_occupy, "occupy.comp")                                                  \
    X(VS_SHADER_WALK, vs_walk, "walk.comp")                                                        \
    X(VS_SHADER_WALK_F64, vs_walk_f64, "walk.comp FLOAT64=1")                                      \
    X(VS_SHADER_MAKE_PAIRS, vs_make_pairs, "group.comp PAIRS=1")                                   \
    X(VS_SHADER_FIND_GROUPS, vs_find_groups, "group.comp")                                         \
    X(VS_SHADER_CUT_TILES, vs_cut_tiles, "group.comp TILES=1")                                     \
    X(VS_SHADER_TALLY, vs_tally, "tally.comp")                                                     \
    X(VS_SHADER_LIST_WANTED, vs_list_wanted, "match.comp WANTED=1")                                \
    X(VS_SHADER_MATCH_ROWS, vs_match_rows, "match.comp")                                           \
    X(VS_SHADER_FETCH_OLDEST, vs_fetch_oldest, "match.comp OLDEST=1")                              \
    X(VS_SHADER_INVERT_LENGTHS, vs_invert_lengths, "average.comp LENGTHS=1")                       \
    X(VS_SHADER_SUM, vs_sum, "average.comp SUMS=1")                                                \
    X(VS_SHADER_SCALE_SUMS, vs_scale_sums, "average.comp")                                         \
    X(VS_SHADER_SCORE_POINTS, vs_score_points, "draw.comp SCORES=1")                               \
    X(VS_SHADER_DRAW_POINTS, vs_draw_points, "draw.comp")                                          \
    X(VS_SHADER_LOCATE_CLOUDS, vs_locate_clouds, "locate.comp")                                    \
    X(VS_SHADER_SCAN_CLOUDS, vs_scan_clouds, "clouds.comp")                                        \
    X(VS_SHADER_SCAN_CLOUDS_F64, vs_scan_clouds_f64, "clouds.comp FLOAT64=1")                      \
    X(VS_SHADER_CLEAR_SAMPLE, vs_clear_sample, "farthest.comp CLEAR=1")                            \
    X(VS_SHADER_LOWER_GAPS, vs_lower_gaps, "farthest.comp GAPS=1")                                 \
    X(VS_SHADER_CHOOSE_POINTS, vs_choose_points, "farthest.comp")                                  \
    X(VS_SHADER_HASH_ROWS, vs_hash_rows, "linking.comp HASH=1")                                    \
    X(VS_SHADER_PRUNE_EDGES, vs_prune_edges, "linking.comp")                                       \
    X(VS_SHADER_FIT_CENTRE, vs_fit_centre, "int8_quantise.comp CENTRE=1")                          \
    X(VS_SHADER_QUANTISE, vs_quantise, "int8_quantise.comp")                                       \
    X(VS_SHADER_SELECT, vs_select, "int8_select.comp")                                             \
    X(VS_SHADER_SELECT_NEAREST, vs_select_nearest, "int8_select.comp NEAREST=1")                   \
    X(VS_SHADER_LABEL_CROWD, vs_label_crowd, "crowd.comp LABEL=1")                                 \
    X(VS_SHADER_SORT_CROWD, vs_sort_crowd, "crowd.comp")                                           \
    X(VS_SHADER_FIND_ORIGINALS, vs_find_originals, "duplicates.comp SAMPLE=1")                     \
    X(VS_SHADER_FIND_WITNESSES, vs_find_witnesses, "duplicates.comp WITNESS=1")                    \
    X(VS_SHADER_DROP_COPIES, vs_drop_copies, "duplicates.comp")                                    \
    X(VS_SHADER_ASSIGN_HINT, vs_assign_hint, "assign_hint.comp")                                   \
    X(VS_SHADER_ASSIGN_THIN, vs_assign_thin, "assign_thin.comp")                                   \
    X(VS_SHADER_ASSIGN_CHOOSE, vs_assign_choose, "assign_choose.comp")                             \
    /* A device may lack the rest. */                                                              \
    X(VS_SHADER_DOTS_SAMPLE, vs_dots_sample, "int8_screen.comp SAMPLE=1")                          \
    X(VS_SHADER_DOTS_SCAN, vs_dots_scan, "int8_screen.comp")                                       \
    X(VS_SHADER_DOTS_REACH, vs_dots_reach, "int8_screen.comp REACH=1")                             \
    X(VS_SHADER_MATRICES_SAMPLE, vs_matrices_sample, "int8_screen.comp MATRICES=1 SAMPLE=1")       \
    X(VS_SHADER_MATRICES_SCAN, vs_matrices_scan, "int8_screen.comp MATRICES=1")                    \
    X(VS_SHADER_MATRICES_REACH, vs_matrices_reach, "int8_screen.comp MATRICES=1 REACH=1")          \
    X(VS_SHADER_ASSIGN_MAXIMA, vs_assign_maxima, "assign_mark.comp MATRICES=1 MAXIMA=1")           \
    X(VS_SHADER_ASSIGN_MARK, vs_assign_mark, "assign_mark.comp MATRICES=1")

#define VS_SHADER_NUMBER(number, ...) number,
typedef enum vs_shader {
    VS_VULKAN_SHADERS(VS_SHADER_NUMBER)
} vs_shader;

/* The values of `device->path`: how the int8 screen multiplies, if the device has one. With
 * VS_VULKAN_FORCED, VOISIN_VULKAN_PATH chose it, and it serves every scan that it can. */
enum {
    VS_VULKAN_BY_FLOATS,
    VS_VULKAN_BY_DOTS,
    VS_VULKAN_BY_MATRICES,
    VS_VULKAN_FORCED = 4,
};

extern const voisin_module_params vs_vulkan_module;
extern const vs_pq_kernels vs_vulkan_pq;
extern const struct vs_linking_kernels vs_vulkan_linking;

vs_store_entry vs_vulkan_store;
vs_move_entry vs_vulkan_move;
vs_screen_sizer vs_vulkan_screen_bytes;
vs_screen_entry vs_vulkan_update_screen;
vs_tree_chooser vs_vulkan_tree_pays;
vs_segment_sizer vs_vulkan_tree_bytes, vs_vulkan_lists_bytes;
vs_segment_entry vs_vulkan_tree_build, vs_vulkan_lists_build;
/* vs_vulkan_scan serves both flat and IVF indexes. */
vs_scan_sizer vs_vulkan_scan_bytes, vs_vulkan_tree_scan_bytes;
vs_scan_entry vs_vulkan_scan, vs_vulkan_tree_scan;
vs_match_sizer vs_vulkan_match_bytes;
vs_match_entry vs_vulkan_match;
vs_tally_entry vs_vulkan_tally;
vs_assign_chooser vs_vulkan_assign_pays;
vs_assign_sizer vs_vulkan_assign_bytes;
vs_assign_entry vs_vulkan_assign;
vs_group_sizer vs_vulkan_group_bytes;
vs_group_entry vs_vulkan_group;
vs_average_sizer vs_vulkan_average_bytes;
vs_average_entry vs_vulkan_average;
vs_draw_sizer vs_vulkan_draw_bytes;
vs_draw_entry vs_vulkan_draw;

#endif

/* The host's list of the CUDA search kernels, and helpers to launch them. */
#ifndef VS_KERNELS_CUDA_MODULE_H
#define VS_KERNELS_CUDA_MODULE_H

#include "kernels/cuda/args.h"
#include "runtime/cuda/gpu.h"

/* Each kernel's number, name and block size, and whether an image may lack it. The host picks some
 * variants by adding to a number, so a screen's `scan` and `mark` must follow its `sample`, its
 * int8 forms must follow those, and a walk's `mixed`, `f64` and `wide` forms must follow it in that
 * order. */
#define VS_CUDA_KERNELS(X)                                                                         \
    X(VS_STORE, vs_store, VS_THREADS, false)                                                       \
    X(VS_FIT_CENTRE, vs_fit_centre, VS_THREADS, false)                                             \
    X(VS_FIT_SCALE, vs_fit_scale, VS_THREADS, false)                                               \
    X(VS_QUANTISE_ROWS, vs_quantise_rows, VS_THREADS, false)                                       \
    X(VS_BOUND_CODES, vs_bound_codes, VS_THREADS, false)                                           \
    X(VS_PREPARE, vs_prepare, VS_THREADS, false)                                                   \
    X(VS_THRESHOLD, vs_threshold, VS_THREADS, false)                                               \
    X(VS_THRESHOLD_BY_WARP, vs_threshold_by_warp, VS_THREADS, false)                               \
    X(VS_FINISH_EASY, vs_finish_easy, VS_THREADS, false)                                           \
    X(VS_FINISH_FEW, vs_finish_few, VS_THREADS, false)                                             \
    X(VS_FINISH, vs_finish, VS_THREADS, false)                                                     \
    X(VS_COUNT_PAIRS, vs_count_pairs, VS_THREADS, false)                                           \
    X(VS_SORT_CROWDED, vs_sort_crowded, VS_THREADS, false)                                         \
    X(VS_FALLBACK, vs_fallback, VS_THREADS, false)                                                 \
    X(VS_FALLBACK_POINTS, vs_fallback_points, VS_THREADS, false)                                   \
    X(VS_FALLBACK_F64, vs_fallback_f64, VS_THREADS, false)                                         \
    X(VS_MERGE, vs_merge, VS_THREADS, false)                                                       \
    X(VS_MOVE_ROWS, vs_move_rows, VS_THREADS, false)                                               \
    X(VS_MATCH_INSERT, vs_match_insert, VS_THREADS, false)                                         \
    X(VS_MATCH_ROWS, vs_match_rows, VS_THREADS, false)                                             \
    X(VS_MATCH_OLDEST, vs_match_oldest, VS_THREADS, false)                                         \
    X(VS_TALLY, vs_tally_rows, VS_THREADS, false)                                                  \
    X(VS_GROUP_COUNT, vs_group_count, VS_THREADS, false)                                           \
    X(VS_GROUP_SUM, vs_group_sum, VS_THREADS, false)                                               \
    X(VS_GROUP_PLACE, vs_group_place, VS_THREADS, false)                                           \
    X(VS_GROUP_OFFSETS, vs_group_offsets, VS_THREADS, false)                                       \
    X(VS_AVERAGE_WEIGH, vs_average_weigh, VS_THREADS, false)                                       \
    X(VS_AVERAGE_RUNS, vs_average_runs, VS_THREADS, false)                                         \
    X(VS_AVERAGE_GROUPS, vs_average_groups, VS_THREADS, false)                                     \
    X(VS_DRAW_SCORES, vs_draw_scores, VS_THREADS, false)                                           \
    X(VS_DRAW_INDICES, vs_draw_indices, VS_THREADS, false)                                         \
    X(VS_MASK, vs_mask, VS_THREADS, false)                                                         \
    X(VS_COMPACT_FILTER, vs_compact_filter, VS_THREADS, false)                                     \
    X(VS_PREPARE_POINTS, vs_prepare_points, VS_THREADS, false)                                     \
    X(VS_LABEL_DISTANCES, vs_label_distances, VS_THREADS, false)                                   \
    X(VS_LIST_PROBED, vs_list_probed, VS_THREADS, false)                                           \
    X(VS_LIST_TALLY, vs_list_tally, VS_THREADS, false)                                             \
    X(VS_LIST_PLAN, vs_list_plan, VS_THREADS, false)                                               \
    X(VS_LIST_PAIRS, vs_list_pairs, VS_THREADS, false)                                             \
    X(VS_FALLBACK_LISTS, vs_fallback_lists, VS_THREADS, false)                                     \
    X(VS_FEW_SAMPLE, vs_few_sample, VS_THREADS, false)                                             \
    X(VS_FEW_SCAN, vs_few_scan, VS_THREADS, false)                                                 \
    X(VS_FEW_SAMPLE_INT8, vs_few_sample_int8, VS_THREADS, false)                                   \
    X(VS_FEW_SCAN_INT8, vs_few_scan_int8, VS_THREADS, false)                                       \
    X(VS_TENSOR_SAMPLE, vs_tensor_sample, VS_THREADS, true)                                        \
    X(VS_TENSOR_SCAN, vs_tensor_scan, VS_THREADS, true)                                            \
    X(VS_TENSOR_MARK, vs_tensor_mark, VS_THREADS, true)                                            \
    X(VS_TENSOR_SAMPLE_INT8, vs_tensor_sample_int8, VS_THREADS, true)                              \
    X(VS_TENSOR_SCAN_INT8, vs_tensor_scan_int8, VS_THREADS, true)                                  \
    X(VS_TENSOR_MARK_INT8, vs_tensor_mark_int8, VS_THREADS, true)                                  \
    X(VS_HOPPER_SAMPLE, vs_hopper_sample, VS_HOPPER_THREADS, true)                                 \
    X(VS_HOPPER_SCAN, vs_hopper_scan, VS_HOPPER_THREADS, true)                                     \
    X(VS_HOPPER_MARK, vs_hopper_mark, VS_HOPPER_THREADS, true)                                     \
    X(VS_HOPPER_SAMPLE_INT8, vs_hopper_sample_int8, VS_HOPPER_THREADS, true)                       \
    X(VS_HOPPER_SCAN_INT8, vs_hopper_scan_int8, VS_HOPPER_THREADS, true)                           \
    X(VS_HOPPER_MARK_INT8, vs_hopper_mark_int8, VS_HOPPER_THREADS, true)                           \
    X(VS_LISTS_INT8, vs_lists_int8, VS_THREADS, true)                                              \
    X(VS_TENSOR_LISTS, vs_tensor_lists, VS_THREADS, true)                                          \
    X(VS_HOPPER_LISTS, vs_hopper_lists, VS_THREADS, true)                                          \
    X(VS_TENSOR_PQ_LISTS, vs_tensor_pq_lists, VS_THREADS, true)                                    \
    X(VS_HOPPER_PQ_LISTS, vs_hopper_pq_lists, VS_THREADS, true)                                    \
    X(VS_PQ_ENCODE, vs_pq_encode_rows, VS_THREADS, false)                                          \
    X(VS_PQ_DECODE, vs_pq_decode_rows, VS_THREADS, false)                                          \
    X(VS_TENSOR_ASSIGN, vs_tensor_assign, VS_THREADS, true)                                        \
    X(VS_HOPPER_ASSIGN, vs_hopper_assign, VS_HOPPER_THREADS, true)                                 \
    X(VS_HASH_ROWS, vs_hash_rows, VS_THREADS, true)                                                \
    X(VS_PRUNE_EDGES, vs_prune_edges, VS_PRUNE_THREADS, true)                                      \
    X(VS_HAMMING_PREPARE, vs_hamming_prepare, VS_THREADS, false)                                   \
    X(VS_HAMMING_PLAIN, vs_hamming_plain, VS_THREADS, false)                                       \
    X(VS_HAMMING_FEW, vs_hamming_few, VS_THREADS, true)                                            \
    X(VS_HAMMING_MANY, vs_hamming_many, VS_THREADS, true)                                          \
    X(VS_HAMMING_MERGE, vs_hamming_merge, VS_THREADS, false)                                       \
    X(VS_GRID_ROTATE, vs_grid_rotate, VS_THREADS, false)                                           \
    X(VS_GRID_ENCODE, vs_grid_encode_rows, VS_THREADS, false)                                      \
    X(VS_GRID_DECODE, vs_grid_decode_rows, VS_THREADS, false)                                      \
    X(VS_GRID_PREPARE, vs_grid_prepare, VS_THREADS, false)                                         \
    X(VS_GRID_SAMPLE, vs_grid_sample, VS_THREADS, true)                                            \
    X(VS_GRID_SCAN, vs_grid_scan, VS_THREADS, true)                                                \
    X(VS_GRID_HOPPER_SAMPLE, vs_grid_hopper_sample, VS_THREADS, true)                              \
    X(VS_GRID_HOPPER_SCAN, vs_grid_hopper_scan, VS_THREADS, true)                                  \
    X(VS_GRID_FINISH, vs_grid_finish, VS_THREADS, false)                                           \
    X(VS_GRID_STREAM, vs_grid_stream, VS_THREADS, false)                                           \
    X(VS_GRID_COUNT, vs_grid_count, VS_THREADS, false)                                             \
    X(VS_GRID_RERANK, vs_grid_rerank, VS_THREADS, false)                                           \
    VS_POINT_FORMS(X, VS_SORT_TILES, vs_sort_tiles, VS_THREADS)                                    \
    VS_POINT_FORMS(X, VS_MERGE_RUNS, vs_merge_runs, VS_THREADS)                                    \
    VS_POINT_FORMS(X, VS_FIT_BOXES, vs_fit_boxes, VS_THREADS)                                      \
    VS_POINT_FORMS(X, VS_OCCUPY, vs_occupy, VS_THREADS)                                            \
    X(VS_THREAD_WALK, vs_thread_walk, VS_WALK_THREADS, false)                                      \
    X(VS_THREAD_WALK_MIXED, vs_thread_walk_mixed, VS_WALK_THREADS, false)                          \
    X(VS_THREAD_WALK_F64, vs_thread_walk_f64, VS_WALK_THREADS, false)                              \
    X(VS_THREAD_WALK_WIDE, vs_thread_walk_wide, VS_WALK_THREADS, false)                            \
    X(VS_WARP_WALK, vs_warp_walk, VS_WALK_THREADS, false)                                          \
    X(VS_WARP_WALK_MIXED, vs_warp_walk_mixed, VS_WALK_THREADS, false)                              \
    X(VS_WARP_WALK_F64, vs_warp_walk_f64, VS_WALK_THREADS, false)                                  \
    X(VS_WARP_WALK_WIDE, vs_warp_walk_wide, VS_WALK_THREADS, false)                                \
    X(VS_CLOUD_WALK_FOUR, vs_cloud_walk_four, VS_CLOUD_WALK_THREADS, false)                        \
    X(VS_CHECK_OFFSETS, vs_check_offsets, VS_THREADS, false)                                       \
    X(VS_HIDE_BAD_ROWS, vs_hide_bad_rows, VS_THREADS, false)                                       \
    X(VS_MARK_BAD_QUERIES, vs_mark_bad_queries, VS_THREADS, false)                                 \
    X(VS_CLOUD_SCAN, vs_cloud_scan, VS_THREADS, false)                                             \
    X(VS_CLOUD_SCAN_F64, vs_cloud_scan_f64, VS_THREADS, false)                                     \
    X(VS_CLOUD_PRODUCTS, vs_cloud_products, VS_THREADS, false)                                     \
    X(VS_CLOUD_PRODUCTS_F64, vs_cloud_products_f64, VS_THREADS, false)                             \
    X(VS_CLOUD_SMALL, vs_cloud_small, VS_THREADS, false)                                           \
    X(VS_CLOUD_SMALLER, vs_cloud_smaller, VS_THREADS, false)                                       \
    X(VS_CLOUD_SMALL_3D, vs_cloud_small_3d, VS_THREADS, false)                                     \
    X(VS_CLOUD_SMALLER_3D, vs_cloud_smaller_3d, VS_THREADS, false)                                 \
    X(VS_CLOUD_CODES, vs_cloud_codes, VS_THREADS, true)                                            \
    X(VS_CLOUD_SCREEN, vs_cloud_screen, VS_CLOUD_SCREEN_THREADS, true)                             \
    X(VS_SAMPLE_ROWS, vs_sample_rows, VS_SAMPLE_THREADS, false)                                    \
    X(VS_SAMPLE_ROWS_F64, vs_sample_rows_f64, VS_SAMPLE_THREADS, false)                            \
    X(VS_SAMPLE_SMALL, vs_sample_small, VS_THREADS, false)                                         \
    X(VS_SAMPLE_SMALL_F64, vs_sample_small_f64, VS_THREADS, false)                                 \
    VS_POINT_FORMS(X, VS_CLOUD_SORT, vs_cloud_sort, VS_THREADS)                                    \
    VS_POINT_FORMS(X, VS_CLOUD_MERGE, vs_cloud_merge, VS_THREADS)                                  \
    VS_POINT_FORMS(X, VS_CLOUD_BOXES, vs_cloud_boxes, VS_THREADS)                                  \
    VS_POINT_FORMS(X, VS_CLOUD_WALK, vs_cloud_walk, VS_CLOUD_WALK_THREADS)                         \
    VS_POINT_FORMS(X, VS_SAMPLE_TREE, vs_sample_tree, VS_SAMPLE_THREADS)

/* A kernel for each form of point that trees take: see tree_args.h. */
#define VS_POINT_FORMS(X, number, function, size)                                                  \
    X(number, function, size, false)                                                               \
    X(number##_F64, function##_f64, size, false)                                                   \
    X(number##_WIDE, function##_wide, size, false)

#define VS_KERNEL_NUMBER(number, ...) number,
typedef enum vs_cuda_kernel {
    VS_CUDA_KERNELS(VS_KERNEL_NUMBER)
} vs_cuda_kernel;

/* The values of `device->path`: which screen to use. A batch of up to VS_FEW_QUERIES, or 2 on
 * Hopper's path, uses the few-query screen instead, unless VS_PATH_FORCED is set because
 * VOISIN_CUDA_PATH chose the path. */
enum {
    VS_PATH_FALLBACK,
    VS_PATH_FEW,
    VS_PATH_TENSOR,
    VS_PATH_HOPPER,
    VS_PATH_FORCED = 4,
};

/* The path for IVF, float16 codes and `assign`, which have no few-query kernel: Hopper, tensor or
 * fallback. */
int vs_cuda_matrix_path(const voisin_device *device);

extern const voisin_module_params vs_cuda_module;

/* A series of launches, during which the device's context is current. After a failure the remaining
 * launches do nothing, and vs_launches_end returns the failure. */
typedef struct vs_cuda_launches {
    voisin_stream *stream;
    vs_cuda_scope visit;
    CUresult result;
} vs_cuda_launches;

vs_cuda_launches vs_launches_begin(voisin_stream *stream);
void vs_launch(vs_cuda_launches *launches, vs_cuda_kernel kernel, int64_t blocks_x,
               int64_t blocks_y, size_t shared_bytes, const void *args);
/* Launches enough blocks of VS_THREADS for this many threads. */
void vs_launch_threads(vs_cuda_launches *launches, vs_cuda_kernel kernel, int64_t threads,
                       const void *args);
void vs_launch_fill(vs_cuda_launches *launches, void *to, size_t words, uint32_t word);
voisin_status vs_launches_end(vs_cuda_launches *launches, const char *doing);

#endif

/* Planning and launching steps that CUDA's flat scan, IVF scan and `assign` share. The host never
 * reads from the device during a batch. Whatever a kernel needs to know about an earlier kernel's
 * results, it reads from device memory itself. */
#ifndef VS_KERNELS_CUDA_BATCH_H
#define VS_KERNELS_CUDA_BATCH_H

#include "kernels/cuda/list_args.h"
#include "kernels/cuda/rows.h"

/* A query has space for this many candidates even when few are expected, because the sample may
 * miss duplicates and tight clusters. */
#define VS_SPARE_CANDIDATES 2048

#define VS_LONGEST_LIST (1 << 30)

/* The capacity of a result list that keeps the best `keep`, takes up to `step` new entries at a
 * time, and does not have to be pruned too often. */
static inline int64_t vs_list_capacity(int64_t keep, int64_t step)
{
    return vs_round_up(keep + VS_MAX(keep / 2, step) + step, step);
}

/* Fills in the arguments that depend only on the scan. Returns false if k is too large for any
 * memory. */
bool vs_cuda_batch(const voisin_device *device, const vs_scan *scan, vs_cuda_batch_args *args);

/* The shared memory for a block's result list, or 0 if the list is in global memory. */
static inline size_t vs_cuda_list_bytes(const vs_cuda_batch_args *args)
{
    return args->list_capacity <= VS_SHARED_ENTRIES ? (size_t)args->list_capacity * VS_ENTRY_BYTES
                                                    : 0;
}

/* Sizes the slots for vs_launch_fallback. `free_bytes` of slots cost nothing, because they
 * reuse the screen's scratch. `limit` is the scan's `spare`. */
void vs_cuda_plan_fallback(vs_cuda_batch_args *args, size_t free_bytes, size_t limit);

/* Lays out the fallback's slots. The screen's maxima and candidates, of `screen_bytes`, share that
 * memory: each of the three is no longer needed when the next is written. */
void vs_cuda_take_slots(char *start, size_t *end, vs_cuda_batch_args *args, size_t screen_bytes);

/* Lays out the arrays that are indexed by query. `screened` is the number of quantised queries,
 * padding included, or 0 without a screen. */
void vs_cuda_take_queries(char *start, size_t *end, vs_cuda_batch_args *args, int64_t screened);
/* The part of that which is for thresholds and for the pending queries. */
void vs_cuda_take_thresholds(char *start, size_t *end, vs_cuda_batch_args *args, int64_t screened);

/* Lays out the scratch for crowded queries. Each of `maps` maps has `words` words. */
void vs_cuda_take_crowd(char *start, size_t *end, vs_cuda_batch_args *args, int64_t maps,
                        size_t words);

void vs_launch_threshold(vs_cuda_launches *launches, const vs_cuda_batch_args *args);
void vs_launch_finish(vs_cuda_launches *launches, const vs_cuda_batch_args *args);
void vs_launch_sort_crowded(vs_cuda_launches *launches, const vs_cuda_list_args *args);
/* Searches the rows of a flat index or, if `args->reached` is set, the lists that are marked. */
void vs_launch_fallback(vs_cuda_launches *launches, const vs_cuda_list_args *args);
void vs_launch_gathered(vs_cuda_launches *launches, vs_cuda_list_args *args);
void vs_launch_list_plan(vs_cuda_launches *launches, const vs_cuda_list_args *args);
void vs_launch_merge(vs_cuda_launches *launches, const vs_cuda_batch_args *args);

/* Adds the batch to the scan's counts, if the scan has any. Call it after the screen and before the
 * fallback, whose slots overwrite the screen's candidates. */
void vs_launch_count(vs_cuda_launches *launches, const vs_scan *scan, vs_cuda_list_args *args);

/* lists.c: the steps that every scan of lists has. */

/* Fills in the arguments that depend only on the scan, as vs_cuda_batch does. */
bool vs_cuda_plan_lists(const voisin_device *device, const vs_scan *scan, vs_cuda_list_args *args);
void vs_cuda_list_segments(const vs_scan *scan, vs_cuda_list_args *args);

/* How many of a scan's lists have each row. The sample takes a row only from the first. */
static inline int64_t vs_cuda_listings(const vs_cuda_list_args *args)
{
    return args->probed.words ? 2 : 1;
}

/* For spilled lists: takes the scratch for the queries' sets of lists, and fills them. */
void vs_cuda_take_probed(char *start, size_t *end, vs_cuda_list_args *args);
void vs_launch_probed(vs_cuda_launches *launches, const vs_cuda_list_args *args);

/* Sizes each query's maxima for the batch's `need`, and its candidates for this capacity. Returns
 * the bytes of whichever is larger. */
size_t vs_cuda_plan_sample(vs_cuda_batch_args *batch, int64_t capacity);

/* Cuts the lists into items of `shortest` to `longest` rows, if possible several for each block, so
 * that one long list does not hold up the batch. Returns the most sets of queries that the lists
 * can have between them. */
int64_t vs_cuda_plan_item_rows(vs_cuda_list_args *args, int blocks, int64_t shortest,
                               int64_t longest);

/* Sizes the slots for a kernel whose blocks each take one query and a slice of its rows. */
void vs_cuda_plan_slices(vs_cuda_batch_args *batch, size_t spare);

/* Whether such a kernel is to serve the scan, given the most queries that it is faster for. */
bool vs_cuda_is_few(const voisin_device *device, const vs_scan *scan, int64_t most);

/* Lays out the pairs, and space for this many items of work. Returns false if they are too many. */
bool vs_cuda_take_items(char *start, size_t *end, vs_cuda_list_args *args, int64_t items);

/* Each chooses the stages of a kernel's pipeline, and returns the shared memory that a block needs.
 * `fixed` is what the kernel needs besides its stages. */
size_t vs_plan_hopper(const voisin_device *device, vs_cuda_pass_args *pass);
size_t vs_plan_gather(const voisin_device *device, int fixed, int32_t *stages);

#endif

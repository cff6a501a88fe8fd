/* The entries of CUDA's kernel table, which kernels.h specifies. */
#ifndef VS_KERNELS_CUDA_ENTRIES_H
#define VS_KERNELS_CUDA_ENTRIES_H

#include "kernels/kernels.h"

voisin_status vs_cuda_store(voisin_stream *stream, const voisin_array *from, const voisin_array *to,
                            voisin_range first_bad, int64_t number);
voisin_status vs_cuda_move(voisin_stream *stream, const vs_move *move);
size_t vs_cuda_match_bytes(const voisin_device *device, const vs_match *match);
voisin_status vs_cuda_match(voisin_stream *stream, const vs_match *match, voisin_range scratch);

size_t vs_cuda_screen_bytes(const voisin_device *device, const vs_rows *rows, int64_t queries);
voisin_status vs_cuda_derive(voisin_stream *stream, const vs_rows *rows, int64_t first);
size_t vs_cuda_scan_bytes(const voisin_device *device, const vs_scan *scan);
voisin_status vs_cuda_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch);

bool vs_cuda_tree_pays(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                       bool built);
size_t vs_cuda_tree_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                          size_t *scratch);
voisin_status vs_cuda_tree_build(voisin_stream *stream, const vs_rows *rows, const vs_segment *tree,
                                 voisin_range scratch);
size_t vs_cuda_tree_scan_bytes(const voisin_device *device, const vs_scan *scan);
voisin_status vs_cuda_tree_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch);

size_t vs_cuda_lists_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                           size_t *scratch);
voisin_status vs_cuda_lists_build(voisin_stream *stream, const vs_rows *rows,
                                  const vs_segment *segment, voisin_range scratch);
size_t vs_cuda_lists_scan_bytes(const voisin_device *device, const vs_scan *scan);
voisin_status vs_cuda_lists_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch);

size_t vs_cuda_assign_bytes(const voisin_device *device, const vs_assign *assign);
voisin_status vs_cuda_assign(voisin_stream *stream, const vs_assign *assign, voisin_range scratch);
size_t vs_cuda_group_bytes(const voisin_device *device, const vs_group *group);
voisin_status vs_cuda_group(voisin_stream *stream, const vs_group *group, voisin_range scratch);
size_t vs_cuda_average_bytes(const voisin_device *device, const vs_average *average);
voisin_status vs_cuda_average(voisin_stream *stream, const vs_average *average,
                              voisin_range scratch);

#endif

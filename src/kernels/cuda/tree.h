/* The spatial tree on a CUDA GPU. kernels.h describes the table's entries. */
#ifndef VS_KERNELS_CUDA_TREE_H
#define VS_KERNELS_CUDA_TREE_H

#include "kernels/kernels.h"

bool vs_cuda_tree_pays(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                       bool built);
size_t vs_cuda_tree_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                          size_t *scratch);
voisin_status vs_cuda_tree_build(voisin_stream *stream, const vs_rows *rows, const vs_segment *tree,
                                 voisin_range scratch);
size_t vs_cuda_tree_scan_bytes(const voisin_device *device, const vs_scan *scan);
voisin_status vs_cuda_tree_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch);

#endif

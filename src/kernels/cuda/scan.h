/* Scanning on a CUDA GPU. kernels.h describes the table's entries. */
#ifndef VS_KERNELS_CUDA_SCAN_H
#define VS_KERNELS_CUDA_SCAN_H

#include "kernels/kernels.h"

size_t vs_cuda_scan_bytes(const voisin_device *device, const vs_scan *scan);
voisin_status vs_cuda_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch);

#endif

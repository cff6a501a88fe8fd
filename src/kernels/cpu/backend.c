#include "kernels/cpu/cpu.h"
#include "kernels/cpu/tree.h"

static const vs_kernels kernels = {
    .query_granule = 48,
    .work_per_report = 2e10,
    .store = vs_cpu_store,
    .screen_bytes = vs_cpu_screen_bytes,
    .derive = vs_cpu_derive,
    .scan = {vs_cpu_scan_bytes, vs_cpu_scan},
    .tree_pays = vs_cpu_tree_pays,
    .trees = {vs_cpu_tree_bytes, vs_cpu_tree_build, {vs_cpu_tree_scan_bytes, vs_cpu_tree_scan}},
};

const vs_backend vs_cpu_backend = {.kernels = &kernels, .choose_path = vs_cpu_choose_level};

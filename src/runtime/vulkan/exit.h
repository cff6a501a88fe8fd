/* The end of the process. A Vulkan driver shuts down in exit handlers of its own and, unlike
 * CUDA's, crashes if it is called afterwards, as it would be by a release from an older handler.
 * A software driver also crashes if its threads are still compiling a queued shader. */
#ifndef VS_RUNTIME_VULKAN_EXIT_H
#define VS_RUNTIME_VULKAN_EXIT_H

#include <stdbool.h>

struct vs_vulkan_gpu;

/* The moments at which a driver loads more of itself, with more handlers. */
typedef enum vs_milestone {
    VS_INSTANCE_MADE = 1 << 0,
    VS_DEVICE_MADE = 1 << 1,
    VS_PIPELINE_MADE = 1 << 2,
    VS_SHADER_RUN = 1 << 3,
} vs_milestone;

/* Arranges to hear of the exit before the handlers that there are now. Once for each milestone. */
void vs_vulkan_watch_exit(vs_milestone reached);

/* Between these two, an exit lets the GPU finish its queued work. The second takes any GPU. */
void vs_vulkan_await_at_exit(struct vs_vulkan_gpu *gpu);
void vs_vulkan_forget_at_exit(struct vs_vulkan_gpu *gpu);

bool vs_vulkan_exiting(void);

#endif

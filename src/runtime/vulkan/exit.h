/* The end of the process. A Vulkan driver shuts down in exit handlers of its own and, unlike
 * CUDA's, crashes if it is called afterwards, as it would be by a release from an older handler. */
#ifndef VS_RUNTIME_VULKAN_EXIT_H
#define VS_RUNTIME_VULKAN_EXIT_H

#include <stdbool.h>

/* The moments at which a driver loads more of itself, with more handlers. */
typedef enum vs_milestone {
    VS_INSTANCE_MADE = 1 << 0,
    VS_DEVICE_MADE = 1 << 1,
    VS_PIPELINE_MADE = 1 << 2,
} vs_milestone;

/* Arranges to hear of the exit before the handlers that there are now. Once for each milestone. */
void vs_vulkan_watch_exit(vs_milestone reached);

bool vs_vulkan_exiting(void);

#endif

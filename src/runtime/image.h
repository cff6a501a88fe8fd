/* The one rule for which kernel image a CUDA GPU runs. Listing a device and loading a module share
 * it.
 */
#ifndef VS_RUNTIME_IMAGE_H
#define VS_RUNTIME_IMAGE_H

#include <voisin/device.h>
#include <voisin/module.h>

/* The best image that a GPU of this capability can run, or the next best after `previous`; NULL
 * when none is left. Cubins come before PTX, and the closest of each first. The environment's
 * VOISIN_CUDA_IMAGE, when it names one of the module's images, rules out its others. */
const voisin_image *vs_image_next(const voisin_module_params *module, int capability,
                                  const voisin_image *previous);

/* Names the image that a GPU would take first, or fails as vs_image_fail does. */
voisin_status vs_image_choose(const voisin_module_params *module, voisin_device_info *device);

/* Whether its bytes are aligned words that begin with SPIR-V's header. */
bool vs_image_is_spirv(const voisin_image *image);

/* "sm_90a" or "compute_75". */
void vs_image_name(const voisin_image *image, char *name, size_t size);

/* Says that the module has no image for the device, which it has, and what to do. */
voisin_status vs_image_fail(const voisin_module_params *module, const voisin_device_info *device);

#endif

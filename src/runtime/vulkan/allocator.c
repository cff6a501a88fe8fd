/* The memory allocator. It gets large blocks from the driver, which limits the number of
 * allocations, and divides them into pieces by best fit. The blocks that have the same buffer flags
 * form a pool. A dedicated buffer is the only piece of a block that is in no pool. Giving a piece
 * back never allocates, so it cannot fail. */
#include "base/alloc.h"
#include "base/checked.h"
#include "runtime/vulkan/gpu.h"

/* A new block doubles its pool, within these limits. So a small job holds little memory, and a
 * large job makes few allocations. */
#define SMALLEST_BLOCK ((size_t)4 << 20)
#define LARGEST_BLOCK ((size_t)64 << 20)

#define COHERENT (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)

/* Host-visible buffers prefer cached memory, since the host reads uncached memory far more
 * slowly. */
static int choose_type(const vs_physical_device *physical, uint32_t allowed, uint32_t flags)
{
    if (!(flags & VS_BUFFER_HOST_VISIBLE))
        return vs_physical_device_memory_type(physical, allowed,
                                              VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    int cached = vs_physical_device_memory_type(physical, allowed,
                                                COHERENT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    return cached >= 0 ? cached : vs_physical_device_memory_type(physical, allowed, COHERENT);
}

VkResult vs_allocation_create(vs_vulkan_gpu *gpu, uint32_t type, size_t size, const void *chain,
                              VkDeviceMemory *out)
{
    const vs_physical_device *physical = &gpu->physical;
    uint32_t heap = physical->memory.memoryTypes[type].heapIndex;
    /* Drivers are not required to enforce these two limits. Some would page out a full heap, and
     * run a hundred times slower. */
    if (gpu->allocations >= physical->limits.allocations)
        return VK_ERROR_TOO_MANY_OBJECTS;
    if (gpu->held[heap] + size > physical->memory.memoryHeaps[heap].size)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;

    VkMemoryAllocateFlagsInfo addressed = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                           .pNext = chain,
                                           .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 .pNext = &addressed,
                                 .allocationSize = size,
                                 .memoryTypeIndex = type};
    VkDeviceMemory memory;
    VkResult result = vs_vk.AllocateMemory(gpu->handle, &info, NULL, &memory);
    if (result != VK_SUCCESS)
        return result;
    gpu->held[heap] += size;
    gpu->allocations++;
    *out = memory;
    return VK_SUCCESS;
}

void vs_allocation_free(vs_vulkan_gpu *gpu, uint32_t type, size_t size, VkDeviceMemory memory)
{
    vs_vk.FreeMemory(gpu->handle, memory, NULL);
    gpu->held[gpu->physical.memory.memoryTypes[type].heapIndex] -= size;
    gpu->allocations--;
}

static VkResult create_buffer(vs_vulkan_gpu *gpu, vs_memory_block *block, size_t size)
{
    VkExternalMemoryBufferCreateInfo external = {
        .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
        .handleTypes = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .pNext = block->flags & VOISIN_BUFFER_EXPORTABLE ? &external : NULL,
                               .size = size,
                               .usage = VS_BUFFER_USAGE};
    VkBuffer buffer;
    VkResult result = vs_vk.CreateBuffer(gpu->handle, &info, NULL, &buffer);
    if (result == VK_SUCCESS)
        block->buffer = buffer;
    return result;
}

static VkResult allocate(vs_vulkan_gpu *gpu, vs_memory_block *block)
{
    const vs_physical_device *physical = &gpu->physical;
    VkMemoryRequirements needs;
    vs_vk.GetBufferMemoryRequirements(gpu->handle, block->buffer, &needs);
    int type = choose_type(physical, needs.memoryTypeBits, block->flags);
    if (type < 0)
        return VK_ERROR_FEATURE_NOT_PRESENT;
    block->type = (uint32_t)type;
    block->allocated = needs.size;

    VkMemoryDedicatedAllocateInfo dedicated = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO, .buffer = block->buffer};
    const void *chain = block->flags & VOISIN_BUFFER_DEDICATED ? &dedicated : NULL;
    VkExportMemoryAllocateInfo exported = {.sType = VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                           .pNext = chain,
                                           .handleTypes =
                                               VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
    chain = block->flags & VOISIN_BUFFER_EXPORTABLE ? &exported : chain;
    return vs_allocation_create(gpu, block->type, needs.size, chain, &block->memory);
}

static VkResult acquire_memory(vs_vulkan_gpu *gpu, vs_memory_block *block)
{
    VkResult result = create_buffer(gpu, block, block->size + (gpu->misaligns ? VS_ALIGNMENT : 0));
    if (result == VK_SUCCESS)
        result = allocate(gpu, block);
    if (result == VK_SUCCESS)
        result = vs_vk.BindBufferMemory(gpu->handle, block->buffer, block->memory, 0);
    if (result == VK_SUCCESS && block->flags & VS_BUFFER_HOST_VISIBLE)
        result =
            vs_vk.MapMemory(gpu->handle, block->memory, 0, VK_WHOLE_SIZE, 0, (void **)&block->host);
    if (result != VK_SUCCESS)
        return result;
    VkBufferDeviceAddressInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                      .buffer = block->buffer};
    block->address = vs_vk.GetBufferDeviceAddress(gpu->handle, &info);
    block->start = -block->address % VS_ALIGNMENT;
    return VK_SUCCESS;
}

static void release_memory(vs_vulkan_gpu *gpu, const vs_memory_block *block)
{
    vs_vk.DestroyBuffer(gpu->handle, block->buffer, NULL);
    if (block->memory)
        vs_allocation_free(gpu, block->type, block->allocated, block->memory);
}

static void destroy_block(vs_vulkan_gpu *gpu, vs_memory_block *block)
{
    if (block->sparse.last)
        vs_sparse_free(gpu, block);
    else
        release_memory(gpu, block);
    free(block);
}

static VkResult create_block(vs_vulkan_gpu *gpu, size_t size, uint32_t flags, vs_memory_block **out)
{
    vs_memory_block *block = vs_calloc(1, sizeof *block);
    if (!block)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    *block = (vs_memory_block){.flags = flags, .size = size};
    VkResult result = acquire_memory(gpu, block);
    /* Blocks are padded for alignment only once a driver has returned a misaligned one. A GPU's
     * allocations begin on page boundaries, where padding would waste a page each. */
    if (result == VK_SUCCESS && block->start && !gpu->misaligns) {
        gpu->misaligns = true;
        release_memory(gpu, block);
        *block = (vs_memory_block){.flags = flags, .size = size};
        result = acquire_memory(gpu, block);
    }
    if (result != VK_SUCCESS) {
        destroy_block(gpu, block);
        return result;
    }
    *out = block;
    return VK_SUCCESS;
}

static void add_to_free_list(vs_piece *piece)
{
    piece->free = true;
    piece->previous = NULL;
    piece->next = piece->block->free_list;
    if (piece->next)
        piece->next->previous = piece;
    piece->block->free_list = piece;
}

static void remove_from_free_list(vs_piece *piece)
{
    *(piece->previous ? &piece->previous->next : &piece->block->free_list) = piece->next;
    if (piece->next)
        piece->next->previous = piece->previous;
    piece->free = false;
}

/* The smallest free piece that is large enough, or NULL. Also adds the pool's size to `*pooled`. */
static vs_piece *best_fit(const vs_vulkan_gpu *gpu, size_t size, uint32_t flags, size_t *pooled)
{
    vs_piece *best = NULL;
    for (const vs_memory_block *block = gpu->blocks; block; block = block->next) {
        if (block->flags != flags)
            continue;
        *pooled += block->size;
        /* An oversized block was made for one large buffer. A small piece in it would keep it from
         * being freed. */
        if (block->size > LARGEST_BLOCK && size < block->size / 2)
            continue;
        for (vs_piece *piece = block->free_list; piece; piece = piece->next) {
            if (piece->size == size)
                return piece;
            if (piece->size > size && (!best || piece->size < best->size))
                best = piece;
        }
    }
    return best;
}

/* Allocates a block, and sets `*out` to one free piece that covers it. */
static VkResult add_block(vs_vulkan_gpu *gpu, size_t size, uint32_t flags, vs_piece **out)
{
    vs_piece *piece = vs_calloc(1, sizeof *piece);
    vs_memory_block *block = NULL;
    VkResult result = piece ? create_block(gpu, size, flags, &block) : VK_ERROR_OUT_OF_HOST_MEMORY;
    if (result != VK_SUCCESS) {
        free(piece);
        return result;
    }
    *piece = (vs_piece){.block = block, .offset = block->start, .size = size};
    add_to_free_list(piece);
    if (!(flags & VOISIN_BUFFER_DEDICATED)) {
        block->next = gpu->blocks;
        gpu->blocks = block;
    }
    *out = piece;
    return VK_SUCCESS;
}

/* Adds a block for a piece of `size` bytes. If the device is full, frees the empty blocks and tries
 * again with a block of exactly that size. */
static VkResult grow(vs_vulkan_gpu *gpu, size_t size, uint32_t flags, size_t pooled, vs_piece **out)
{
    size_t shared = VS_MIN(VS_MAX(pooled, SMALLEST_BLOCK), LARGEST_BLOCK);
    shared = VS_MIN(shared, gpu->device->budget / 4 / VS_ALIGNMENT * VS_ALIGNMENT);
    bool alone = flags & VOISIN_BUFFER_DEDICATED || size > shared / 2;
    VkResult result = add_block(gpu, alone ? size : shared, flags, out);
    if (result != VK_ERROR_OUT_OF_DEVICE_MEMORY && result != VK_ERROR_TOO_MANY_OBJECTS)
        return result;
    vs_allocator_trim(gpu, 0);
    return add_block(gpu, size, flags, out);
}

VkResult vs_allocator_take(vs_vulkan_gpu *gpu, size_t size, uint32_t flags, vs_piece **out)
{
    size_t pooled = 0;
    vs_piece *piece = flags & VOISIN_BUFFER_DEDICATED ? NULL : best_fit(gpu, size, flags, &pooled);
    VkResult result = piece ? VK_SUCCESS : grow(gpu, size, flags, pooled, &piece);
    if (result != VK_SUCCESS)
        return result;
    if (piece->size > size) {
        vs_piece *rest = vs_calloc(1, sizeof *rest);
        if (!rest)
            return VK_ERROR_OUT_OF_HOST_MEMORY;
        *rest = (vs_piece){.block = piece->block,
                           .offset = piece->offset + size,
                           .size = piece->size - size,
                           .before = piece,
                           .after = piece->after};
        if (rest->after)
            rest->after->before = rest;
        piece->after = rest;
        piece->size = size;
        add_to_free_list(rest);
    }
    remove_from_free_list(piece);
    *out = piece;
    return VK_SUCCESS;
}

/* Merges a free piece with the free piece that follows it. */
static void absorb_next(vs_piece *piece)
{
    vs_piece *next = piece->after;
    remove_from_free_list(next);
    piece->size += next->size;
    piece->after = next->after;
    if (piece->after)
        piece->after->before = piece;
    free(next);
}

void vs_allocator_give_back(vs_vulkan_gpu *gpu, vs_piece *piece)
{
    if (piece->block->flags & VOISIN_BUFFER_DEDICATED) {
        destroy_block(gpu, piece->block);
        free(piece);
        return;
    }
    piece->staging = false;
    add_to_free_list(piece);
    if (piece->after && piece->after->free)
        absorb_next(piece);
    if (piece->before && piece->before->free)
        absorb_next(piece->before);
}

/* The host's blocks have an allowance of their own. Otherwise one full-size block on the device and
 * a small one on the host would push each other out at every call. */
void vs_allocator_trim(vs_vulkan_gpu *gpu, size_t allowed)
{
    size_t on_host = allowed;
    for (vs_memory_block **link = &gpu->blocks, *block; (block = *link);) {
        bool idle = block->free_list && block->free_list->size == block->size;
        size_t *left = block->flags & VS_BUFFER_HOST_VISIBLE ? &on_host : &allowed;
        if (idle && block->size > *left) {
            *link = block->next;
            free(block->free_list);
            destroy_block(gpu, block);
            continue;
        }
        *left -= idle ? block->size : 0;
        link = &block->next;
    }
}

size_t vs_allocator_free_bytes(const vs_vulkan_gpu *gpu, uint32_t heap)
{
    size_t bytes = 0;
    for (const vs_memory_block *block = gpu->blocks; block; block = block->next)
        if (gpu->physical.memory.memoryTypes[block->type].heapIndex == heap)
            for (const vs_piece *piece = block->free_list; piece; piece = piece->next)
                bytes += piece->size;
    return bytes;
}

/* Cutting blocks into pieces. A pool is the blocks that have the same flags, and a dedicated piece
 * is the whole of a block that is in none. Giving a piece back allocates nothing. */
#include "base/alloc.h"
#include "base/checked.h"
#include "runtime/vulkan/gpu.h"

/* A new block is as large as its pool, within these, so a small job holds little and a large one
 * makes few allocations. */
#define SMALLEST_BLOCK ((size_t)4 << 20)
#define LARGEST_BLOCK ((size_t)64 << 20)

static void list_vacant(vs_piece *piece)
{
    piece->free = true;
    piece->previous = NULL;
    piece->next = piece->block->vacant;
    if (piece->next)
        piece->next->previous = piece;
    piece->block->vacant = piece;
}

static void unlist_vacant(vs_piece *piece)
{
    *(piece->previous ? &piece->previous->next : &piece->block->vacant) = piece->next;
    if (piece->next)
        piece->next->previous = piece->previous;
    piece->free = false;
}

/* The smallest free piece that is large enough. Also adds up the pool. */
static vs_piece *best_fit(const vs_vulkan_gpu *gpu, size_t size, uint32_t flags, size_t *pooled)
{
    vs_piece *best = NULL;
    for (const vs_block *block = gpu->blocks; block; block = block->next) {
        if (block->flags != flags)
            continue;
        *pooled += block->size;
        /* A small piece would keep a block that was made for one large one from ever being freed.
         */
        if (block->size > LARGEST_BLOCK && size < block->size / 2)
            continue;
        for (vs_piece *piece = block->vacant; piece; piece = piece->next) {
            if (piece->size == size)
                return piece;
            if (piece->size > size && (!best || piece->size < best->size))
                best = piece;
        }
    }
    return best;
}

/* A new block, as one free piece. */
static VkResult add_block(vs_vulkan_gpu *gpu, size_t size, uint32_t flags, vs_piece **out)
{
    vs_piece *piece = vs_calloc(1, sizeof *piece);
    vs_block *block = NULL;
    VkResult result =
        piece ? vs_block_create(gpu, size, flags, &block) : VK_ERROR_OUT_OF_HOST_MEMORY;
    if (result != VK_SUCCESS) {
        free(piece);
        return result;
    }
    *piece = (vs_piece){.block = block, .offset = block->start, .size = size};
    list_vacant(piece);
    if (!(flags & VOISIN_BUFFER_DEDICATED)) {
        block->next = gpu->blocks;
        gpu->blocks = block;
    }
    *out = piece;
    return VK_SUCCESS;
}

/* With no room for a block to share, one of just the size is tried, and the idle ones make way. */
static VkResult grow(vs_vulkan_gpu *gpu, size_t size, uint32_t flags, size_t pooled, vs_piece **out)
{
    size_t shared = VS_MIN(VS_MAX(pooled, SMALLEST_BLOCK), LARGEST_BLOCK);
    shared = VS_MIN(shared, gpu->device->budget / 4 / VS_ALIGNMENT * VS_ALIGNMENT);
    bool alone = flags & VOISIN_BUFFER_DEDICATED || size > shared / 2;
    VkResult result = add_block(gpu, alone ? size : shared, flags, out);
    if (result != VK_ERROR_OUT_OF_DEVICE_MEMORY && result != VK_ERROR_TOO_MANY_OBJECTS)
        return result;
    vs_pool_trim(gpu, 0);
    return add_block(gpu, size, flags, out);
}

VkResult vs_pool_take(vs_vulkan_gpu *gpu, size_t size, uint32_t flags, vs_piece **out)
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
        list_vacant(rest);
    }
    unlist_vacant(piece);
    *out = piece;
    return VK_SUCCESS;
}

/* Both are free. */
static void absorb_next(vs_piece *piece)
{
    vs_piece *next = piece->after;
    unlist_vacant(next);
    piece->size += next->size;
    piece->after = next->after;
    if (piece->after)
        piece->after->before = piece;
    free(next);
}

void vs_pool_give_back(vs_vulkan_gpu *gpu, vs_piece *piece)
{
    if (piece->block->flags & VOISIN_BUFFER_DEDICATED) {
        vs_block_destroy(gpu, piece->block);
        free(piece);
        return;
    }
    piece->staging = false;
    list_vacant(piece);
    if (piece->after && piece->after->free)
        absorb_next(piece);
    if (piece->before && piece->before->free)
        absorb_next(piece->before);
}

void vs_pool_trim(vs_vulkan_gpu *gpu, size_t allowed)
{
    for (vs_block **link = &gpu->blocks, *block; (block = *link);) {
        bool idle = block->vacant && block->vacant->size == block->size;
        if (idle && block->size > allowed) {
            *link = block->next;
            free(block->vacant);
            vs_block_destroy(gpu, block);
            continue;
        }
        allowed -= idle ? block->size : 0;
        link = &block->next;
    }
}

size_t vs_pool_vacant_bytes(const vs_vulkan_gpu *gpu, uint32_t heap)
{
    size_t bytes = 0;
    for (const vs_block *block = gpu->blocks; block; block = block->next)
        if (gpu->card.memory.memoryTypes[block->type].heapIndex == heap)
            for (const vs_piece *piece = block->vacant; piece; piece = piece->next)
                bytes += piece->size;
    return bytes;
}

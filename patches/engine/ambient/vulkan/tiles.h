// How the products are cut into workgroups. Tiles change the speed, and never a bit of a result.
#pragma once

#include "ambient/vulkan/device.h"

namespace ambient::vulkan {

struct wide_tile {
    uint32_t rows, columns;
};

struct tiling {
    uint32_t narrow_rows = 32;
    wide_tile wide = {128, 64}; // this one fits any device's shared memory
};

// What AMBIENT_VULKAN_ROWS and AMBIENT_VULKAN_TILE ask for. Throws if one has no allowed value.
const tiling &chosen_tiling();

} // namespace ambient::vulkan

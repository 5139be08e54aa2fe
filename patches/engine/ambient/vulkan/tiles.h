// How the products are cut into workgroups. Tiles change the speed, and never a bit of a result.
#pragma once

#include "ambient/vulkan/device.h"

#include <string>

namespace ambient::vulkan {

struct wide_tile {
    uint32_t rows, columns;
};

struct tiling {
    uint32_t narrow_rows = 32;
    wide_tile wide = {128, 64}; // this one fits any device's shared memory
};

// From text such as "32,128x64". Throws if that names no tiles.
tiling tiling_named(const std::string &text);

// The one that AMBIENT_VULKAN_TILES names, or else the default.
const tiling &chosen_tiling();

} // namespace ambient::vulkan

#include "ambient/vulkan/tiles.h"

#include <cstdlib>
#include <stdexcept>

namespace ambient::vulkan {

tiling tiling_named(const std::string &text) {
    for (const uint32_t narrow_rows : {8, 16, 32, 64}) {
        for (const wide_tile wide : {wide_tile{64, 64}, {128, 64}, {128, 128}, {256, 64}}) {
            if (text == std::to_string(narrow_rows) + "," + std::to_string(wide.rows) + "x" + std::to_string(wide.columns)) {
                return {narrow_rows, wide};
            }
        }
    }
    throw std::runtime_error("AMBIENT_VULKAN_TILES is '" + text + "'; give 8, 16, 32 or 64, a comma, and one of 64x64, 128x64, 128x128 or 256x64");
}

const tiling &chosen_tiling() {
    static const char *const named = std::getenv("AMBIENT_VULKAN_TILES");
    static const tiling chosen = named && *named ? tiling_named(named) : tiling();
    return chosen;
}

} // namespace ambient::vulkan

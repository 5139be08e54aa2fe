#include "ambient/vulkan/tiles.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace ambient::vulkan {
namespace {

std::string text_of(uint32_t rows) { return std::to_string(rows); }
std::string text_of(wide_tile tile) { return text_of(tile.rows) + "x" + text_of(tile.columns); }

template <typename Value> Value named_by(const char *variable, Value usual, std::initializer_list<Value> allowed) {
    const char *const given = std::getenv(variable);
    if (!given || !*given) {
        return usual;
    }
    std::string all;
    for (const Value each : allowed) {
        if (text_of(each) == given) {
            return each;
        }
        all += " " + text_of(each);
    }
    throw std::runtime_error(variable + (" is '" + (given + ("'; give one of" + all))));
}

} // namespace

const tiling &chosen_tiling() {
    static const tiling chosen = {
        named_by<uint32_t>("AMBIENT_VULKAN_ROWS", tiling().narrow_rows, {8, 16, 32, 64}),
        named_by<wide_tile>("AMBIENT_VULKAN_TILE", tiling().wide, {{128, 64}, {128, 128}, {256, 64}}),
    };
    return chosen;
}

} // namespace ambient::vulkan

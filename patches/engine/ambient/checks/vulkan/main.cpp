// ambient-check-shaders: holds every shader against its CPU function on one device. `gate` runs it.
#include "ambient/checks/all.h"
#include "ambient/checks/vulkan/plain.h"
#include "ambient/checks/vulkan/rig.h"

#include <set>

namespace ambient::checks {

static vulkan_rig *rig;

void *allocate(size_t bytes, side place) { return rig->allocate(bytes, place); }

void release(void *address) {
    if (!rig->release(address)) {
        expect(false, "a shader wrote past the end of a buffer");
    }
}

void copy_to_card(void *to, const void *from, size_t bytes) { rig->copy_to_card(to, from, bytes); }
void copy_from_card(void *to, const void *from, size_t bytes) { rig->copy_from_card(to, from, bytes); }

template <typename Op> void launch(const Op &op) {
    rig->run([&](const vulkan::recorder &to) { vulkan::record(to, op); });
}

static std::vector<vulkan::tiling> tilings;

int product_tilings() { return int(tilings.size()); }

void launch_product(const project_op &op, int tiling) {
    rig->run([&](const vulkan::recorder &to) { vulkan::record({to.card, tilings[tiling], to.commands}, op); });
}

bool rounds_wide_recurrences() { return false; }
void launch_stepwise(const recur_op &op) { launch(op); }

} // namespace ambient::checks

int main(int argc, char **argv) try {
    using namespace ambient::checks;
    std::set<std::string> flags(argv + 1, argv + argc);
    const bool is_quick = flags.erase("--quick"), is_bare = flags.erase("--bare"),
               retiles = flags.erase("--other-tiles");
    std::vector<check_group> all = common_checks, named;
    all.push_back({"plain", [](bool) { check_plain_operations(); }});
    std::copy_if(all.begin(), all.end(), std::back_inserter(named),
                 [&](auto &group) { return flags.erase(group.name); });
    if (!flags.empty()) {
        std::fprintf(
            stderr,
            "usage: %s [--quick] [--bare] [--other-tiles] [GROUP...]\n"
            "  --quick        leave out the model's large shapes\n"
            "  --bare         do without dot products, cooperative matrices and more than 32 KB of shared memory\n"
            "  --other-tiles  also compute each product with other tiles\n"
            "It leaves out the groups whose features AMBIENT_DISABLE names. The groups are:\n",
            argv[0]);
        for (const check_group &group : all) {
            std::fprintf(stderr, "  %s\n", group.name);
        }
        return 2;
    }
    vulkan_rig own({is_bare});
    rig = &own, tilings = {own.tiles};
    if (retiles) {
        tilings.insert(tilings.end(), {{8, {128, 64}}, {64, {128, 128}}, {16, {256, 64}}});
    }
    std::printf("%s\n", own.description().c_str());
    for (const check_group &group : named.empty() ? all : named) {
        if (!group.is_in_use()) {
            continue;
        }
        const int passed_before = passed, failed_before = failed;
        group.run(is_quick);
        std::printf("%s: %d passed, %d failed\n", group.name, passed - passed_before, failed - failed_before);
        std::fflush(stdout);
    }
    std::printf("%d passed, %d failed\n", passed, failed);
    return failed != 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 2;
}

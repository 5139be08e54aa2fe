// Holds every operation of a backend against its CPU function, which sums in double.
#pragma once

#include "ambient/checks/adapt.h"
#include "ambient/checks/attention.h"
#include "ambient/checks/fetch.h"
#include "ambient/checks/mask.h"
#include "ambient/checks/project.h"
#include "ambient/checks/quantise.h"
#include "ambient/checks/rank.h"
#include "ambient/checks/recur.h"
#include "ambient/core/switches.h"

namespace ambient::checks {

struct check_group {
    const char *name;
    void (*run)(bool quick); // which leaves out the model's large shapes
    feature_set users = all_features;

    bool is_in_use() const { return users == all_features || (users & ~with_dependents(disabled_features())); }
};

inline const std::vector<check_group> common_checks = [] {
    using namespace feature_sets;
    return std::vector<check_group>{
        {"quantisers", check_quantisers, matvec | gemm},
        {"products", check_products, matvec | gemm},
        {"recurrences", check_recurrences, state},
        {"attention", check_attention, attention},
        {"adapters", [](bool) { check_adapters(); }, matvec | gemm},
        {"masks", [](bool) { check_masks(); }, mask},
        {"rankings", check_rankings, sift | draft_chain},
        {"fetches", [](bool) { check_fetches(); }, draft_fetch},
    };
}();

} // namespace ambient::checks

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

namespace ambient::checks {

struct check_group {
    const char *name;
    void (*run)(bool quick); // which leaves out the model's large shapes
};

inline const std::vector<check_group> common_checks = {
    {"quantisers", check_quantisers},
    {"products", check_products},
    {"recurrences", check_recurrences},
    {"attention", check_attention},
    {"adapters", [](bool) { check_adapters(); }},
    {"masks", [](bool) { check_masks(); }},
    {"rankings", check_rankings},
    {"fetches", [](bool) { check_fetches(); }},
};

} // namespace ambient::checks

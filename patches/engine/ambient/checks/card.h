// What the checks need of a backend. The program that runs them defines all of it.
#pragma once

#include "ambient/ops/ops.h"

namespace ambient::checks {

enum class side { host, device };

// The address by which kernels reach it.
void *allocate(size_t bytes, side place);
void release(void *address);

// Both wait for all that was launched.
void copy_to_card(void *to, const void *from, size_t bytes);
void copy_from_card(void *to, const void *from, size_t bytes);

template <typename Op> void launch(const Op &op);

// A product may be cut up in so many ways, of which the first is the card's own.
int product_tilings();
void launch_product(const project_op &op, int tiling);

// Whether a wide run has a kernel of its own, and how to do without that one.
bool rounds_wide_recurrences();
void launch_stepwise(const recur_op &op);

} // namespace ambient::checks

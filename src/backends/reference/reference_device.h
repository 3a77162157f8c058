#pragma once

#include <memory>

#include "program/device.h"

namespace telquel {

// The reference back end, which the others are tested against. It computes each op straight from its
// definition, on one thread, with sums in double and nothing fused.
std::unique_ptr<Device> make_reference_device();

}  // namespace telquel

#pragma once

#include <memory>

#include "program/device.h"

namespace telquel {

// The oracle for every other back end: each op as its definition reads, on one thread, with sums in
// double and nothing fused.
std::unique_ptr<Device> make_reference_device();

}  // namespace telquel

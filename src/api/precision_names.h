#pragma once

#include <optional>
#include <string_view>

#include "telquel/options.h"

namespace telquel {

inline constexpr std::string_view kPrecisionNames = "auto, f32 or int8";

inline std::optional<Precision> find_precision(std::string_view name) {
  if (name == "auto") return Precision::kAuto;
  if (name == "f32") return Precision::kF32;
  if (name == "int8") return Precision::kInt8;
  return std::nullopt;
}

}  // namespace telquel

#pragma once

#include "models/graph.h"

namespace telquel::described {

inline constexpr std::string_view kFileName = "architecture.json";

// The program that a description composes: see docs/guides/custom-architectures.md.
Program build(Checkpoint& checkpoint, const Path& description);

}  // namespace telquel::described

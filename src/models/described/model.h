#pragma once

#include "models/graph.h"

namespace telquel::described {

inline constexpr std::string_view kFileName = "architecture.json";

// Builds the program that an architecture.json defines: see docs/guides/custom-architectures.md.
Program build(Checkpoint& checkpoint, const Path& description);

}  // namespace telquel::described

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/constraint/compiler.h"

namespace telquel {

// As `count` calls of compiler.for_reply(format), at least one, but the grammar is compiled once.
std::vector<std::unique_ptr<Constraint>> constrain_choices(const ConstraintCompiler& compiler,
                                                           const ReplyFormat& format, int64_t count);

}  // namespace telquel

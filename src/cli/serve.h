#pragma once

#include <memory>

#include "cli/command.h"
#include "server/steering.h"

namespace telquel::cli {

// Only the tests' own program gives `steering`.
std::unique_ptr<Command> make_serve(server::Steering steering = {});

}  // namespace telquel::cli

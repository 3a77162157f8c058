#pragma once

#include <memory>

#include "cli/command.h"
#include "server/steering.h"

namespace telquel::cli {

// `steering` is a hook for tests. The telquel program leaves it empty.
std::unique_ptr<Command> make_serve(server::Steering steering = {});

}  // namespace telquel::cli

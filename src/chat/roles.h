#pragma once

#include <optional>
#include <string_view>

#include "telquel/chat.h"

namespace telquel {

// As requests and chat templates spell them. "developer" is another name for the system.
std::string_view role_name(Role role);
std::optional<Role> find_role(std::string_view name);

}  // namespace telquel

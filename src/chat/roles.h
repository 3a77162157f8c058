#pragma once

#include <optional>
#include <string_view>

#include "telquel/chat.h"

namespace telquel {

// As requests and chat templates spell them.
std::string_view role_name(Role role);
std::optional<Role> find_role(std::string_view name);

// For a format with the four common roles, in which the others are the system. Throws kUnsupported if a
// message has its own tools, response format or task.
Conversation with_common_roles(Conversation conversation);

}  // namespace telquel

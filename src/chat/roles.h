#pragma once

#include <optional>
#include <string_view>

#include "telquel/chat.h"

namespace telquel {

// The names of roles, as requests and chat templates spell them.
std::string_view role_name(Role role);
std::optional<Role> find_role(std::string_view name);

// For a format with only the four common roles: turns developer and latest_reminder messages into system
// messages. Throws kUnsupported if a message has its own tools, response format or task.
Conversation with_common_roles(Conversation conversation);

}  // namespace telquel

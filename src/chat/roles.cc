#include "chat/roles.h"

#include <array>

#include "base/error.h"

namespace telquel {
namespace {

constexpr auto kNames =
    std::to_array<std::string_view>({"system", "user", "assistant", "tool", "developer", "latest_reminder"});

}  // namespace

std::string_view role_name(Role role) { return kNames.at(static_cast<size_t>(role)); }

std::optional<Role> find_role(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<Role>(i);
  }
  return std::nullopt;
}

Conversation with_common_roles(Conversation conversation) {
  for (Message& message : conversation.messages) {
    if (!message.tools.empty() || !message.response_format.empty() || !message.task.empty()) {
      fail(ErrorCode::kUnsupported,
           "messages[{}] has its own tools, response_format or task, which this chat format cannot express",
           &message - conversation.messages.data());
    }
    if (message.role == Role::kDeveloper || message.role == Role::kLatestReminder)
      message.role = Role::kSystem;
  }
  return conversation;
}

}  // namespace telquel

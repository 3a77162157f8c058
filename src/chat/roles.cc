#include "chat/roles.h"

#include <array>

namespace telquel {
namespace {

constexpr std::array<std::string_view, 4> kNames = {"system", "user", "assistant", "tool"};

}  // namespace

std::string_view role_name(Role role) { return kNames.at(static_cast<size_t>(role)); }

std::optional<Role> find_role(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<Role>(i);
  }
  return name == "developer" ? std::optional(Role::kSystem) : std::nullopt;
}

}  // namespace telquel

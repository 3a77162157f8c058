#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "jinja/value.h"

namespace telquel::jinja {

// The variables of a block. Their names are held as views, and must outlive the Scope.
class Scope {
 public:
  explicit Scope(std::shared_ptr<Scope> outer) : outer_(std::move(outer)) {}

  const Value* find(std::string_view name) {
    for (Scope* scope = this; scope != nullptr; scope = scope->outer_.get()) {
      if (const Value* value = scope->find_own(name)) return value;
    }
    return nullptr;
  }

  void set(std::string_view name, Value value) {
    if (Value* old = find_own(name)) {
      *old = std::move(value);
    } else {
      variables_.emplace_back(name, std::move(value));
    }
  }

 private:
  Value* find_own(std::string_view name) {
    if (const size_t steps = variables_.size() * (1 + name.size() / 32) / 16) Sandbox::spend(steps);
    for (auto& [own_name, value] : variables_) {
      if (own_name == name) return &value;
    }
    return nullptr;
  }

  std::shared_ptr<Scope> outer_;
  Vector<std::pair<std::string_view, Value>> variables_;
};

using ScopePtr = std::shared_ptr<Scope>;

inline ScopePtr inside(const ScopePtr& outer) { return make_metered<Scope>(outer); }

}  // namespace telquel::jinja

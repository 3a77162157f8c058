#include "jinja/sandbox.h"

#include <utility>

namespace telquel::jinja {
namespace {

thread_local Sandbox* current = nullptr;

constexpr size_t kBytesFilledInAStep = 512;

}  // namespace

void unsupported(std::string_view what) { fail(ErrorCode::kUnsupported, "{} is not supported", what); }

Sandbox::Sandbox(const Limits& limits)
    : left_(limits), limits_(limits), outer_(std::exchange(current, this)) {}

Sandbox::~Sandbox() {
  objects_.clear();
  current = outer_;
}

void Sandbox::spend(size_t steps) {
  if (current == nullptr) return;
  if (std::cmp_greater(steps, current->left_.steps)) {
    refuse("the template takes more than {} steps", current->limits_.steps);
  }
  current->left_.steps -= static_cast<int64_t>(steps);
}

void Sandbox::claim(size_t bytes) {
  if (current == nullptr) return;
  if (std::cmp_greater(bytes, current->limits_.value_bytes)) {
    refuse("a string, a list or the output grows beyond {}", format_bytes(current->limits_.value_bytes));
  }
  if (std::cmp_greater(bytes, current->left_.memory_bytes)) {
    refuse("the template needs more than {} of memory", format_bytes(current->limits_.memory_bytes));
  }
  spend(1 + bytes / kBytesFilledInAStep);
  current->left_.memory_bytes -= static_cast<int64_t>(bytes);
}

void Sandbox::release(size_t bytes) noexcept {
  if (current != nullptr) current->left_.memory_bytes += static_cast<int64_t>(bytes);
}

void Sandbox::adopt(std::shared_ptr<Object> object) { current->objects_.push_back(std::move(object)); }

Sandbox::Level::Level() {
  spend(1);
  if (current->left_.depth == 0)
    refuse("the template recurses more than {} levels deep", current->limits_.depth);
  --current->left_.depth;
}

Sandbox::Level::~Level() { ++current->left_.depth; }

}  // namespace telquel::jinja

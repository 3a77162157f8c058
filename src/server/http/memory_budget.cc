#include "server/http/memory_budget.h"

#include <algorithm>

#include "base/error.h"
#include "server/failure.h"

namespace telquel::server {
namespace {

constexpr int64_t kSmallRequest = 100'000;  // bytes
constexpr int64_t kLargeRequest = 1'000'000;

}  // namespace

void Reservation::check(int64_t bytes) const {
  const std::lock_guard lock(budget_->mutex);
  check_locked(bytes);
}

void Reservation::grow(int64_t bytes) {
  const std::lock_guard lock(budget_->mutex);
  check_locked(bytes);
  bytes_ += bytes;
  budget_->used += bytes;
}

void Reservation::grow_reply(int64_t bytes) {
  const std::lock_guard lock(budget_->mutex);
  check_locked(bytes, /*is_under_way=*/true);
  bytes_ += bytes;
  budget_->used += bytes;
}

void Reservation::shrink(int64_t bytes) {
  const std::lock_guard lock(budget_->mutex);
  bytes = std::min(bytes, bytes_);
  bytes_ -= bytes;
  budget_->used -= bytes;
}

int64_t Reservation::bytes() const {
  const std::lock_guard lock(budget_->mutex);
  return bytes_;
}

void Reservation::check_locked(int64_t bytes, bool is_under_way) const {
  const int64_t wanted = bytes_ + bytes;
  const int64_t most = budget_->total / 8 * (wanted > kLargeRequest ? 6 : wanted > kSmallRequest ? 7 : 8);
  if (wanted > most) {
    throw Failure(
        413,
        fmt::format("the request and its reply need more than the {} of memory that this server allows "
                    "one; ask for fewer choices, tokens or log-probabilities, or raise --request-memory",
                    format_bytes(most)),
        "the request and its reply need more than --request-memory");
  }
  if (bytes > 0 && budget_->used + bytes > (is_under_way ? budget_->total : most)) {
    throw Failure(
        503, "the requests in progress have taken the memory that the server allows them; try again soon",
        "the requests in progress have taken --request-memory");
  }
}

}  // namespace telquel::server

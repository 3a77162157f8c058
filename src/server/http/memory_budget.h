#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

namespace telquel::server {

// The memory that all requests in progress may hold together: their bodies, and the replies that their
// clients have not yet read. Requests over 1 MB may fill 3/4 of it, and those over 100 kB 7/8. The rest is
// kept for small requests, and for the tokens of replies that have begun.
struct MemoryBudget {
  explicit MemoryBudget(int64_t bytes) : total(bytes) {}

  const int64_t total;
  std::mutex mutex;
  int64_t used = 0;
};

// One request's share of the MemoryBudget, which is released on destruction. Thread-safe.
class Reservation {
 public:
  explicit Reservation(std::shared_ptr<MemoryBudget> budget) : budget_(std::move(budget)) {}
  ~Reservation() { shrink(INT64_MAX); }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  // Throws Failure unless there is room for `bytes` more: 413 if they could never fit, and otherwise 503.
  void check(int64_t bytes) const;
  // Like check(), and then reserves the bytes.
  void grow(int64_t bytes);
  // Like grow(), but for a reply that is under way, which may also use the memory kept for small requests.
  void grow_reply(int64_t bytes);
  void shrink(int64_t bytes);

  int64_t bytes() const;

 private:
  void check_locked(int64_t bytes, bool is_under_way = false) const;

  std::shared_ptr<MemoryBudget> budget_;
  int64_t bytes_ = 0;  // guarded by the budget's mutex
};

}  // namespace telquel::server

#pragma once

#include <list>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/os/read_ahead.h"
#include "program/ops.h"

namespace telquel::cpu {

// Pages routed experts in and out of their mapped files, when they do not all fit in memory. Chosen experts
// are read ahead of their use. The least recently used are dropped, so that the OS does not evict the dense
// weights that every token needs. Only speed is affected, since a missing page is read when it is touched.
class ExpertPager {
 public:
  ExpertPager(ReadAhead& reader, int64_t most_bytes, int64_t all_bytes)
      : reader_(reader), most_bytes_(most_bytes), all_bytes_(all_bytes) {}

  // Starts reading the `chosen` experts of a layer, and returns how many were not in memory. Call it as soon
  // as the router has run.
  int64_t request(std::span<const Expert> layer, std::span<const int64_t> chosen);
  // Drops experts until the rest fit the budget. Call it after the requested experts have been used.
  void trim();

 private:
  ReadAhead& reader_;
  int64_t most_bytes_;
  int64_t all_bytes_;
  int64_t bytes_ = 0;
  std::list<const Expert*> by_age_;  // the next to be dropped is first
  std::unordered_map<const Expert*, std::list<const Expert*>::iterator> places_;
  std::vector<const Expert*> missing_;
};

}  // namespace telquel::cpu

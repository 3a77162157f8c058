#pragma once

#include <list>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/os/read_ahead.h"
#include "program/ops.h"

namespace telquel::cpu {

// Manages experts that do not all fit in memory, and stay in the mapped files. It reads them ahead of their
// use. It also drops the least recently used, before the operating system would evict weights that every
// token needs. It affects only the speed, since a missing page is read when it is touched.
class ExpertPager {
 public:
  ExpertPager(ReadAhead& reader, int64_t most_bytes, int64_t all_bytes)
      : reader_(reader), most_bytes_(most_bytes), all_bytes_(all_bytes) {}

  // Call as soon as a layer's router has chosen. Returns how many of the experts were missing.
  int64_t request(std::span<const Expert> layer, std::span<const int64_t> chosen);
  // Call once they have been used.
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

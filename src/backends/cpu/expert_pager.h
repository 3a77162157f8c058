#pragma once

#include <list>
#include <unordered_map>

#include "base/read_ahead.h"
#include "program/ops.h"

namespace telquel::cpu {

// For experts that do not all fit in memory. They stay in the mapped files; this reads them ahead of their
// use, and drops the least recently used before the system would have to drop something that every token
// needs. It changes only the speed: a page that is missing is read when it is touched.
class ExpertPager {
 public:
  explicit ExpertPager(int64_t most_bytes) : most_bytes_(most_bytes) {}

  // Call for each expert of a layer, as soon as they are known and in the order of their use.
  void request(const Expert& expert);
  // Call once they have been used.
  void trim();

 private:
  int64_t most_bytes_;
  int64_t bytes_ = 0;
  std::list<const Expert*> by_age_;  // of their last use, oldest first
  std::unordered_map<const Expert*, std::list<const Expert*>::iterator> places_;
  ReadAhead reader_;
};

}  // namespace telquel::cpu

#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <vector>

#include "program/batch.h"
#include "program/program.h"

namespace telquel {

// The pages that hold one sequence's logs.
struct SequenceState {
  int64_t length = 0;                       // tokens whose rows are stored
  std::vector<std::vector<PageId>> tables;  // [pool][row of a log / kPageRows]; kNoPage once released
};

// Hands out page numbers and counts their owners. The contents live on the devices.
class PageStore {
 public:
  PageStore(std::span<const PoolInfo> pools, std::span<const int64_t> capacities);

  // The most pages of a pool that one sequence holds, when it grows by at most `step` tokens at a time.
  static int64_t pages_per_sequence(const PoolInfo& pool, int64_t context, int64_t step,
                                    bool bookmarked = false);

  // Makes room for `count` more tokens, or changes nothing and returns false. A shared page that is about
  // to be written is replaced by a copy, which is added to `copies`.
  bool extend(SequenceState& state, int64_t count, std::vector<PageCopy>& copies);

  // Lets go of the pages that are out of every later token's reach, less some slack for rewinding.
  // Those that a rewind to `bookmark`, or to a little before it, would need are kept too.
  void release_unreachable(SequenceState& state, int64_t bookmark = 0);

  // Whether every log still holds what the token at position `length` would read.
  bool can_rewind(const SequenceState& state, int64_t length) const;
  // Rewinding to zero always works, and frees everything.
  void rewind(SequenceState& state, int64_t length);

  // A second sequence with the same past.
  SequenceState fork(const SequenceState& state);

  int64_t pages_in_use(int32_t pool) const;

 private:
  struct Pool {
    int64_t reach;
    int64_t page_tokens;
    int64_t capacity;
    std::vector<int32_t> owners;  // of each page that has ever been used
    // Lowest first, so that memory that is already committed is used again.
    std::priority_queue<PageId, std::vector<PageId>, std::greater<>> freed;

    int64_t in_use() const { return std::ssize(owners) - std::ssize(freed); }
    int64_t first_page_read(int64_t position) const;
    PageId take();
    void release(PageId& page);
  };

  std::vector<Pool> pools_;
};

}  // namespace telquel

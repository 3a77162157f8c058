#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <queue>
#include <span>
#include <vector>

#include "program/batch.h"
#include "program/program.h"

namespace telquel {

// The pages that hold one sequence's caches.
struct SequenceState {
  int64_t length = 0;                       // tokens whose rows are stored
  std::vector<std::vector<PageId>> tables;  // [pool][row of a cache / kPageRows]; kNoPage once released
};

// A claim on a page's contents, which lapses if the page is needed for something else.
struct KeptPage {
  PageId page = kNoPage;
  uint64_t generation = 0;
};

// Hands out page numbers and counts their owners. The contents live on the devices.
//
// A page without owners is *idle* if it is kept, and free if not. Idle pages are evicted, the longest idle
// first, when no page is free.
class PageStore {
 public:
  // A grows_lazily store leaves pages untouched, and so uncommitted, once more are idle than were ever in
  // use.
  PageStore(std::span<const PoolInfo> pools, std::span<const int64_t> capacities, bool grows_lazily = false);

  // The most pages of a pool that one sequence holds, when it grows by at most `step` tokens at a time.
  static int64_t pages_per_sequence(const PoolInfo& pool, int64_t context, int64_t step,
                                    bool bookmarked = false);

  // Makes room for `count` more tokens, or changes nothing and returns false. A page is replaced by a copy,
  // which is added to `copies`, before it is written where another owner or the prefix cache would notice.
  bool extend(SequenceState& state, int64_t count, std::vector<PageCopy>& copies);

  // Lets go of the pages that are out of every later token's window, less some slack for rewinding.
  // Those that a rewind to `bookmark`, or to a little before it, would need are kept too. A sequence gives
  // the same bookmark each time.
  void release_outside_window(SequenceState& state, int64_t bookmark = 0);

  // Whether every cache still holds what the token at position `length` would read.
  bool can_rewind(const SequenceState& state, int64_t length) const;
  // Rewinding to zero always works, and releases everything: the last pages first.
  void rewind(SequenceState& state, int64_t length);

  // A second sequence with the same past.
  SequenceState fork(const SequenceState& state);

  // Points `claim` at an owned page, for the rows of the sequence's first `length` tokens.
  void keep(int32_t pool, PageId page, int64_t length, KeptPage& claim);
  bool holds(int32_t pool, const KeptPage& claim) const;
  // Adds an owner to a page that is still held.
  PageId acquire(int32_t pool, const KeptPage& claim);

  int32_t pools() const { return static_cast<int32_t>(pools_.size()); }
  const PoolInfo& info(int32_t pool) const { return pools_[pool].info; }
  int64_t page_tokens(int32_t pool) const { return pools_[pool].page_tokens; }
  // The part of a page table that the token at `position` needs from the tokens before it.
  std::pair<int64_t, int64_t> pages_read(int32_t pool, int64_t position) const;

  int64_t capacity(int32_t pool) const { return pools_[pool].capacity; }
  int64_t pages_in_use(int32_t pool) const { return pools_[pool].in_use(); }
  int64_t pages_idle(int32_t pool) const { return std::ssize(pools_[pool].idle); }

 private:
  struct Page {
    int32_t owners = 0;
    int32_t cache_references = 0;
    int64_t kept_length = 0;  // the rows of later tokens may still be written in place
    uint64_t generation = 0;  // the times that its cache_references lost it
    std::list<PageId>::iterator place_in_idle;
  };

  struct Pool {
    PoolInfo info;
    int64_t page_tokens;
    int64_t capacity;
    bool grows_lazily;
    int64_t most_in_use = 0;
    std::vector<Page> pages;  // all that have ever been used
    std::list<PageId> idle;   // oldest first
    // Lowest first, so that memory that is already committed is used again.
    std::priority_queue<PageId, std::vector<PageId>, std::greater<>> freed;

    int64_t in_use() const { return std::ssize(pages) - std::ssize(freed) - std::ssize(idle); }
    int64_t first_page_read(int64_t position) const;
    PageId take();
    void release(PageId& id);
    void evict(PageId id);
  };

  std::vector<Pool> pools_;
};

}  // namespace telquel

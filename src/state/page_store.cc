#include "state/page_store.h"

#include <algorithm>

#include "base/numbers.h"

namespace telquel {
namespace {

constexpr int64_t kRewindSlack = 2 * kPageRows;
constexpr int64_t kBookmarkSlack = kPageRows;

}  // namespace

int64_t PageStore::Pool::first_page_read(int64_t position) const {
  return std::max<int64_t>(0, position + 1 - reach) / page_tokens;
}

PageId PageStore::Pool::take() {
  if (freed.empty()) {
    owners.push_back(1);
    return static_cast<PageId>(owners.size() - 1);
  }
  const PageId page = freed.top();
  freed.pop();
  owners[page] = 1;
  return page;
}

void PageStore::Pool::release(PageId& page) {
  if (page != kNoPage && --owners[page] == 0) freed.push(page);
  page = kNoPage;
}

PageStore::PageStore(std::span<const PoolInfo> pools, std::span<const int64_t> capacities) {
  for (size_t i = 0; i < pools.size(); ++i)
    pools_.push_back({pools[i].reach, kPageRows * pools[i].tokens_per_row, capacities[i]});
}

int64_t PageStore::pages_per_sequence(const PoolInfo& pool, int64_t context, int64_t step, bool bookmarked) {
  const int64_t page_tokens = kPageRows * pool.tokens_per_row;
  const auto spanned = [&](int64_t extra) { return ceil_div(pool.reach + extra, page_tokens) + 1; };
  return std::min(ceil_div(context, page_tokens),
                  spanned(kRewindSlack + step) + (bookmarked ? spanned(kBookmarkSlack) : 0));
}

bool PageStore::extend(SequenceState& state, int64_t count, std::vector<PageCopy>& copies) {
  state.tables.resize(pools_.size());
  const auto pages = [&](size_t i) { return ceil_div(state.length + count, pools_[i].page_tokens); };
  const auto must_copy = [&](size_t i) {
    return state.length % pools_[i].page_tokens != 0 && pools_[i].owners[state.tables[i].back()] > 1;
  };
  for (size_t i = 0; i < pools_.size(); ++i) {
    const int64_t needed = pages(i) - std::ssize(state.tables[i]) + (must_copy(i) ? 1 : 0);
    if (pools_[i].in_use() + needed > pools_[i].capacity) return false;
  }
  for (size_t i = 0; i < pools_.size(); ++i) {
    std::vector<PageId>& table = state.tables[i];
    if (must_copy(i)) {
      copies.push_back({static_cast<int32_t>(i), table.back(), pools_[i].take()});
      pools_[i].release(table.back());
      table.back() = copies.back().to;
    }
    while (std::ssize(table) < pages(i)) table.push_back(pools_[i].take());
  }
  state.length += count;
  return true;
}

void PageStore::release_unreachable(SequenceState& state, int64_t bookmark) {
  for (size_t i = 0; i < state.tables.size(); ++i) {
    Pool& pool = pools_[i];
    const int64_t first_marked = pool.first_page_read(bookmark - kBookmarkSlack);
    const int64_t end_marked = ceil_div(bookmark, pool.page_tokens);
    for (int64_t page = pool.first_page_read(state.length - kRewindSlack) - 1; page >= 0; --page) {
      if (page < first_marked || page >= end_marked) pool.release(state.tables[i][page]);
    }
  }
}

bool PageStore::can_rewind(const SequenceState& state, int64_t length) const {
  if (length >= state.length) return length == state.length;
  for (size_t i = 0; i < state.tables.size(); ++i) {
    const int64_t end = ceil_div(length, pools_[i].page_tokens);
    for (int64_t page = pools_[i].first_page_read(length); page < end; ++page) {
      if (state.tables[i][page] == kNoPage) return false;
    }
  }
  return true;
}

void PageStore::rewind(SequenceState& state, int64_t length) {
  for (size_t i = 0; i < state.tables.size(); ++i) {
    std::vector<PageId>& table = state.tables[i];
    for (; std::ssize(table) > ceil_div(length, pools_[i].page_tokens); table.pop_back())
      pools_[i].release(table.back());
  }
  state.length = length;
}

SequenceState PageStore::fork(const SequenceState& state) {
  for (size_t i = 0; i < state.tables.size(); ++i) {
    for (const PageId page : state.tables[i]) {
      if (page != kNoPage) ++pools_[i].owners[page];
    }
  }
  return state;
}

int64_t PageStore::pages_in_use(int32_t pool) const { return pools_[pool].in_use(); }

}  // namespace telquel

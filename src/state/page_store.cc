#include "state/page_store.h"

#include <algorithm>

#include "base/numbers.h"

namespace telquel {
namespace {

constexpr int64_t kRewindSlack = 2 * kPageRows;

int64_t first_page_read(int64_t position, int64_t reach) {
  return std::max<int64_t>(0, position + 1 - reach) / kPageRows;
}

}  // namespace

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
  for (size_t i = 0; i < pools.size(); ++i) pools_.push_back({pools[i].reach, capacities[i]});
}

int64_t PageStore::pages_per_sequence(const PoolInfo& pool, int64_t context, int64_t step) {
  return std::min(ceil_div(context, kPageRows), ceil_div(pool.reach + kRewindSlack + step, kPageRows) + 1);
}

bool PageStore::extend(SequenceState& state, int64_t count, std::vector<PageCopy>& copies) {
  state.tables.resize(pools_.size());
  const int64_t pages = ceil_div(state.length + count, kPageRows);
  const auto must_copy = [&](size_t i) {
    return state.length % kPageRows != 0 && pools_[i].owners[state.tables[i].back()] > 1;
  };
  for (size_t i = 0; i < pools_.size(); ++i) {
    const int64_t needed = pages - std::ssize(state.tables[i]) + (must_copy(i) ? 1 : 0);
    if (pools_[i].in_use() + needed > pools_[i].capacity) return false;
  }
  for (size_t i = 0; i < pools_.size(); ++i) {
    std::vector<PageId>& table = state.tables[i];
    if (must_copy(i)) {
      copies.push_back({static_cast<int32_t>(i), table.back(), pools_[i].take()});
      pools_[i].release(table.back());
      table.back() = copies.back().to;
    }
    while (std::ssize(table) < pages) table.push_back(pools_[i].take());
  }
  state.length += count;
  return true;
}

void PageStore::release_unreachable(SequenceState& state) {
  for (size_t i = 0; i < state.tables.size(); ++i) {
    std::vector<PageId>& table = state.tables[i];
    const int64_t first_kept = first_page_read(state.length - kRewindSlack, pools_[i].reach);
    for (int64_t page = first_kept - 1; page >= 0 && table[page] != kNoPage; --page)
      pools_[i].release(table[page]);
  }
}

bool PageStore::can_rewind(const SequenceState& state, int64_t length) const {
  if (length >= state.length || length == 0) return length <= state.length;
  for (size_t i = 0; i < state.tables.size(); ++i) {
    if (state.tables[i][first_page_read(length, pools_[i].reach)] == kNoPage) return false;
  }
  return true;
}

void PageStore::rewind(SequenceState& state, int64_t length) {
  for (size_t i = 0; i < state.tables.size(); ++i) {
    std::vector<PageId>& table = state.tables[i];
    for (; std::ssize(table) > ceil_div(length, kPageRows); table.pop_back()) pools_[i].release(table.back());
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

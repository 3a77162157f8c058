#include "cache/page_store.h"

#include <algorithm>

#include "base/numbers.h"

namespace telquel {
namespace {

// How far a sequence with a sliding window can rewind from its end and from its bookmark, in tokens.
constexpr int64_t kRewindSlack = 2 * kPageRows;
constexpr int64_t kBookmarkSlack = kPageRows;
constexpr int64_t kFewIdlePages = 64;

}  // namespace

int64_t PageStore::Pool::first_page_read(int64_t position) const {
  return std::max<int64_t>(0, position + 1 - info.window) / page_tokens;
}

PageId PageStore::Pool::take() {
  const bool may_grow = std::ssize(pages) < capacity &&
                        (!grows_lazily || std::ssize(idle) <= std::max(most_in_use, kFewIdlePages));
  if (freed.empty() && may_grow) {
    freed.push(static_cast<PageId>(pages.size()));
    pages.emplace_back();
  }
  if (freed.empty()) evict(idle.front());
  const PageId id = freed.top();
  freed.pop();
  pages[id].owners = 1;
  most_in_use = std::max(most_in_use, in_use());
  return id;
}

void PageStore::Pool::release(PageId& id) {
  if (id != kNoPage && --pages[id].owners == 0) {
    if (pages[id].cache_references > 0) {
      pages[id].place_in_idle = idle.insert(idle.end(), id);
    } else {
      freed.push(id);
    }
  }
  id = kNoPage;
}

// Makes the prefix cache's references to the page stale, and frees it unless a sequence owns it.
void PageStore::Pool::evict(PageId id) {
  Page& page = pages[id];
  page.cache_references = 0;
  page.kept_length = 0;
  ++page.generation;
  if (page.owners > 0) return;
  idle.erase(page.place_in_idle);
  freed.push(id);
}

PageStore::PageStore(std::span<const PoolInfo> pools, std::span<const int64_t> capacities,
                     bool grows_lazily) {
  for (size_t i = 0; i < pools.size(); ++i)
    pools_.push_back({pools[i], kPageRows * pools[i].tokens_per_row, capacities[i], grows_lazily});
}

int64_t PageStore::pages_per_sequence(const PoolInfo& pool, int64_t context, int64_t step, bool bookmarked) {
  const int64_t page_tokens = kPageRows * pool.tokens_per_row;
  const auto spanned = [&](int64_t extra) { return ceil_div(pool.window + extra, page_tokens) + 1; };
  return std::min(ceil_div(context, page_tokens),
                  spanned(kRewindSlack + step) + (bookmarked ? spanned(kBookmarkSlack) : 0));
}

bool PageStore::extend(SequenceState& state, int64_t count, std::vector<PageCopy>& copies) {
  state.tables.resize(pools_.size());
  const auto pages = [&](size_t i) { return ceil_div(state.length + count, pools_[i].page_tokens); };
  const auto last_is_partial = [&](size_t i) { return state.length % pools_[i].page_tokens != 0; };
  const auto last = [&](size_t i) -> const Page& { return pools_[i].pages[state.tables[i].back()]; };
  const auto spare = [&](size_t i) {
    return pools_[i].capacity - pools_[i].in_use() - (pages(i) - std::ssize(state.tables[i]));
  };
  for (size_t i = 0; i < pools_.size(); ++i) {
    if (spare(i) < (last_is_partial(i) && last(i).owners > 1 ? 1 : 0)) return false;
  }
  for (size_t i = 0; i < pools_.size(); ++i) {
    std::vector<PageId>& table = state.tables[i];
    if (last_is_partial(i) && (last(i).owners > 1 || last(i).kept_length > state.length)) {
      if (spare(i) > 0) {
        copies.push_back({static_cast<int32_t>(i), table.back(), pools_[i].take()});
        pools_[i].release(table.back());
        table.back() = copies.back().to;
      } else {
        pools_[i].evict(table.back());
      }
    }
    while (std::ssize(table) < pages(i)) table.push_back(pools_[i].take());
  }
  state.length += count;
  return true;
}

void PageStore::release_outside_window(SequenceState& state, int64_t bookmark) {
  for (size_t i = 0; i < state.tables.size(); ++i) {
    Pool& pool = pools_[i];
    const int64_t first_marked = pool.first_page_read(bookmark - kBookmarkSlack);
    const int64_t end_marked = ceil_div(bookmark, pool.page_tokens);
    for (int64_t page = pool.first_page_read(state.length - kRewindSlack) - 1; page >= 0; --page) {
      if (state.tables[i][page] == kNoPage) break;  // an earlier call dealt with those before it
      if (page < first_marked || page >= end_marked) pool.release(state.tables[i][page]);
    }
  }
}

bool PageStore::can_rewind(const SequenceState& state, int64_t length) const {
  if (length >= state.length) return length == state.length;
  for (int32_t i = 0; i < std::ssize(state.tables); ++i) {
    const auto [first, end] = pages_read(i, length);
    for (int64_t page = first; page < end; ++page) {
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
      if (page != kNoPage) ++pools_[i].pages[page].owners;
    }
  }
  return state;
}

void PageStore::keep(int32_t pool, PageId page, int64_t length, KeptPage& claim) {
  std::vector<Page>& pages = pools_[pool].pages;
  ++pages[page].cache_references;
  pages[page].kept_length = std::max(pages[page].kept_length, length);
  if (holds(pool, claim) && --pages[claim.page].cache_references == 0) pools_[pool].evict(claim.page);
  claim = {page, pages[page].generation};
}

bool PageStore::holds(int32_t pool, const KeptPage& claim) const {
  return claim.page != kNoPage && pools_[pool].pages[claim.page].generation == claim.generation;
}

PageId PageStore::acquire(int32_t pool, const KeptPage& claim) {
  Page& page = pools_[pool].pages[claim.page];
  if (page.owners++ == 0) pools_[pool].idle.erase(page.place_in_idle);
  return claim.page;
}

// The range includes the page that the token is written to, if that page has earlier rows.
std::pair<int64_t, int64_t> PageStore::pages_read(int32_t pool, int64_t position) const {
  return {pools_[pool].first_page_read(position), ceil_div(position, pools_[pool].page_tokens)};
}

}  // namespace telquel

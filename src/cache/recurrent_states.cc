// The part of PageStore that deals with the recurrent pool.
//
// A sequence owns the state after its last token, which the next token overwrites in place. It also owns the
// state at its last *page end*, a length that is a multiple of kPageRows. The prefix cache keeps states at
// page ends only, and calls them snapshots. A draft needs the state after each of its tokens, since any of
// them may be the last to be accepted.
//
// For example, with the pages A to D:
//
//                                              pages that the tokens write   states held afterwards
//   1. A prompt of 100 tokens is read.         A up to 64, and then B        64: A, 100: B
//   2. A token is decoded.                     B                             64: A, 101: B
//   3. A token and a draft of two follow.      B, C, D                       64: A, 102: B, 103: C, 104: D
//   4. The first of the draft is accepted.                                   64: A, 103: C

#include <algorithm>
#include <ranges>

#include "cache/page_store.h"

namespace telquel {

int64_t PageStore::spare_states() const {
  if (!is_recurrent()) return INT64_MAX;
  const Pool& pool = pools_[recurrent_];
  return pool.capacity - pool.in_use() - std::ssize(pool.idle_protected());
}

bool PageStore::owns_state_alone(const SequenceState& state) const {
  return !state.states.empty() && pools_[recurrent_].pages[state.states.back().page].owners == 1;
}

// Allocates recurrent states for the tokens up to `end`. Pages go first to the state after the last token,
// then to the states of draft tokens, and last to snapshots.
void PageStore::extend_states(SequenceState& state, int64_t end, std::span<const int64_t> snapshots) {
  Pool& pool = pools_[recurrent_];
  bool is_in_place = owns_state_alone(state);
  int64_t spare = std::max<int64_t>(0, spare_states() - (is_in_place ? 0 : 1));
  std::vector<int64_t> lengths{end};
  const auto store = [&](int64_t length) {
    if (spare == 0 || length <= state.length || length > end || std::ranges::count(lengths, length) > 0)
      return;
    lengths.push_back(length);
    --spare;
  };
  for (int64_t length = std::max(state.rewindable_from, state.length); length < end; ++length) store(length);
  PageId from = state.states.empty() ? kNoPage : state.states.back().page;
  if (spare > 0 && is_in_place && (state.length % kPageRows == 0 || state.length >= state.rewindable_from)) {
    is_in_place = false;
    --spare;
  }
  for (const int64_t length : snapshots) store(length - length % kPageRows);
  store(end - end % kPageRows);
  std::ranges::sort(lengths);

  if (is_in_place) {
    pool.evict(from);
    state.states.pop_back();
  }
  state.steps.clear();
  for (const int64_t length : lengths) {
    const PageId to = is_in_place && length == lengths.front() ? from : pool.take();
    state.steps.push_back({from, to});
    state.steps.resize(length - state.length, {to, to});
    state.states.push_back({length, to});
    from = to;
  }
}

void PageStore::release_old_states(SequenceState& state) {
  bool has_page_end = false;
  for (auto& [length, page] : state.states | std::views::reverse) {
    const bool is_page_end = length % kPageRows == 0;
    if (length < std::min(state.length, state.rewindable_from) && (has_page_end || !is_page_end))
      pools_[recurrent_].release(page);
    has_page_end = has_page_end || is_page_end;
  }
  std::erase_if(state.states, [](const StoredState& stored) { return stored.page == kNoPage; });
}

}  // namespace telquel

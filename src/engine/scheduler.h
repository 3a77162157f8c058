#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "cache/disk_cache.h"
#include "cache/prefix_cache.h"
#include "engine/counters.h"
#include "program/device.h"

namespace telquel {

inline constexpr int64_t kLongestDraft = 32;  // tokens

inline constexpr int kMostYields = 64;  // the initial Sequence::yields_left; finite, so that no reply starves

// A request as the scheduler sees it: its tokens so far, of which the first state.length are in the KV cache.
struct Sequence {
  std::vector<TokenId> tokens;
  SequenceState state;
  int64_t first_wanted = 0;    // the first position whose logits are still to be delivered
  int64_t reused = 0;          // tokens of the prompt that came from the prefix cache
  int64_t prompt_length = 0;   // also a resume point, for a next turn that rewrites the reply
  std::vector<TokenId> draft;  // guessed tokens to follow `tokens`, for the next step only
  bool uses_cache = true;
  std::string cache_scope;  // see CacheOrigin
  // Positions at which other prompts may diverge from this one. The prefix cache keeps the sliding-window
  // pages and the recurrent state that are needed to resume at each.
  std::vector<int64_t> resume_points;
  std::vector<int64_t> lasting_points;  // resume points to cache for the long term: see CacheOrigin
  // How many more later requests may overtake this one, even by pre-empting it. It is non-zero for the extra
  // choices of a request, which could otherwise take every slot.
  int yields_left = 0;
  // Set while other prompts wait to reuse this prompt's first pages: the fewest tokens that must still be
  // computed to finish one of those prompts. The scheduler ranks this prompt as if it had that few tokens
  // left (priority inheritance).
  int64_t follower_pending = INT64_MAX;
  enum class Phase { kNew, kRunning, kPreempted } phase = Phase::kNew;
  DiskCache::Progress on_disk;

  int64_t pending() const { return std::ssize(tokens) - state.length; }
  CacheOrigin origin() const { return {cache_scope, prompt_length, tokens, lasting_points}; }
  DiskCache::Text first_tokens(int64_t count) {
    return {std::span(tokens).first(count), cache_scope, on_disk};
  }
  bool is_running() const { return phase == Phase::kRunning; }
  bool is_decoding() const { return pending() == 1 && state.length > 0; }
  bool is_reading() const { return is_running() && pending() > 0 && !is_decoding(); }
};

// A sequence's part of a batch. Its last `outputs` rows get logits.
struct Slice {
  Sequence* sequence;
  int64_t first_position;
  int64_t first_row;
  int64_t rows;
  int64_t first_output;
  int64_t outputs;
  int64_t drafted;  // how many of the last rows are draft tokens

  // Returns the sequence's length without the rejected draft tokens. Valid once the step's logits are
  // delivered.
  int64_t accepted_length() const { return drafted > 0 ? sequence->first_wanted : first_position + rows; }
};

// Continuous batching with chunked prefill. Each step gets first a row for each decoding sequence, and then
// chunks of prompts.
//
// When pages run out and the prefix cache has none left to evict, the newest sequence is pre-empted: it gives
// up its pages and waits to be computed again. A sequence loses pages only to one that is ahead of it in the
// queue, and none is admitted past one that waits for pages. So each eventually reaches the front, where
// there is always room.
class Scheduler {
 public:
  // `disk` may be null.
  Scheduler(PageStore& pages, const Limits& limits, int64_t most_running, DiskCache* disk = nullptr)
      : pages_(pages), cache_(pages), disk_(disk), limits_(limits), most_running_(most_running) {}

  void add(Sequence& sequence);
  // Removes the sequence, and hands the pages that it has computed to the prefix cache.
  void remove(Sequence& sequence);

  const std::vector<Sequence*>& queue() const { return queue_; }

  // Begins a step: starts the waiting sequences that have room to run, from their cached prefixes if any.
  void admit();

  // decoding() lists the sequences that may be given drafts now. spare_rows() is the most draft tokens that
  // they may have in total, such that every running sequence still gets a row with logits. In a recurrent
  // model each draft token also takes a page of state, and drafts may take at most half of the spare pages,
  // leaving the rest for snapshots.
  std::vector<Sequence*> decoding() const;
  int64_t spare_rows() const {
    return std::clamp<int64_t>(limits_.outputs - scheduled(), 0, pages_.spare_states() / 2);
  }

  // Fills `batch` for the next step, and returns each sequence's slice of it. The batch is valid until one of
  // its sequences is next planned, settled or removed. A draft is left out if there are no free pages for it.
  const std::vector<Slice>& plan(Batch& batch);

  // Ends a step for one slice, after the sampled tokens are appended. Drops the rejected draft rows from the
  // KV cache, and offers a prompt's new pages to the prefix cache.
  void settle(const Slice& slice);

  // Fills in every counter but generated_tokens.
  EngineCounters counters() const;

 private:
  int64_t scheduled() const { return std::min(std::ssize(queue_), most_running_); }
  void enqueue(Sequence& sequence);
  void preempt(Sequence& sequence);
  void restore_from_disk(Sequence& sequence);
  bool follows_another(size_t index);
  bool has_room_for(const Sequence& newcomer) const;
  void plan_prompts(Batch& batch);
  bool place(size_t index, int64_t most_rows, Batch& batch);
  bool preempt_after(size_t index);
  void release(Sequence& sequence);
  bool is_planned(const Sequence* sequence) const;

  PageStore& pages_;
  PrefixCache cache_;
  DiskCache* disk_;
  const Limits& limits_;
  int64_t most_running_;
  std::vector<Sequence*> queue_;  // oldest first
  std::vector<Slice> slices_;
  std::vector<TokenId> run_;
  EngineCounters totals_;
};

}  // namespace telquel

#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/counters.h"
#include "program/device.h"

namespace telquel {

inline constexpr int64_t kLongestDraft = 32;  // tokens

inline constexpr int kMostYields = 64;  // so that a steady stream of other requests cannot starve a reply

// The tokens that are known, of which the first state.length are computed.
struct Sequence {
  std::vector<TokenId> tokens;
  SequenceState state;
  int64_t first_wanted = 0;    // the first position whose logits are still to be delivered
  int64_t reused = 0;          // tokens of the prompt that came from the prefix cache
  int64_t prompt_length = 0;   // a next turn that rewrites the reply resumes there
  std::vector<TokenId> draft;  // a guess at what follows `tokens`, for the next step alone
  bool uses_cache = true;
  std::string cache_scope;  // see CacheOrigin
  // Where other prompts may part from this one. There the cache keeps the caches that have a short window.
  std::vector<int64_t> resume_points;
  // One request may ask for enough replies to take every slot. Each but its first lets this many of the later
  // requests go before it, even if it is already running.
  int yields_left = 0;
  // While other prompts wait to share its first pages, the tokens that the shortest of them still needs.
  int64_t follower_pending = INT64_MAX;
  enum class Phase { kNew, kRunning, kPreempted } phase = Phase::kNew;

  int64_t pending() const { return std::ssize(tokens) - state.length; }
  CacheOrigin origin() const { return {cache_scope, prompt_length, tokens}; }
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
  int64_t drafted;  // the last rows, which hold its draft
};

// Continuous batching with chunked prefill. It fills each step with first a row for each sequence that is
// decoding, then chunks of prompts.
//
// When pages run out, and none is left to evict from the prefix cache, the newest sequence gives up its own
// and waits again. Only an older one can make it, and nobody passes one that waits for pages, so each gets to
// be the oldest, which always has room.
class Scheduler {
 public:
  Scheduler(PageStore& pages, const Limits& limits, int64_t most_running)
      : pages_(pages), cache_(pages), limits_(limits), most_running_(most_running) {}

  void add(Sequence& sequence);
  // What it has computed goes to the prefix cache.
  void remove(Sequence& sequence);

  const std::vector<Sequence*>& queue() const { return queue_; }

  // Begins a step: starts the sequences whose turn has come, from what the prefix cache has of them.
  void admit();

  // The sequences that may be given drafts now, and the tokens that those may have in all, which leaves
  // every other running sequence a row with logits.
  std::vector<Sequence*> decoding() const;
  int64_t spare_rows() const { return std::max<int64_t>(0, limits_.outputs - scheduled()); }

  // The batch is valid until a sequence in it is next planned, settled or removed. A draft is left out if
  // there are no free pages for it.
  const std::vector<Slice>& plan(Batch& batch);

  // Once the tokens that the step gave are appended, drops the rows of the draft that they contradict, and
  // shares a prompt's new pages.
  void settle(const Slice& slice);

  // All but the generated tokens.
  EngineCounters counters() const;

 private:
  int64_t scheduled() const { return std::min(std::ssize(queue_), most_running_); }
  void enqueue(Sequence& sequence);
  void preempt(Sequence& sequence);
  bool follows_another(size_t index);
  bool has_room_for(const Sequence& newcomer) const;
  void plan_prompts(Batch& batch);
  bool place(size_t index, int64_t most_rows, Batch& batch);
  bool preempt_after(size_t index);
  void release(Sequence& sequence);
  bool is_planned(const Sequence* sequence) const;

  PageStore& pages_;
  PrefixCache cache_;
  const Limits& limits_;
  int64_t most_running_;
  std::vector<Sequence*> queue_;  // oldest first
  std::vector<Slice> slices_;
  std::vector<TokenId> run_;
  EngineCounters totals_;
};

}  // namespace telquel

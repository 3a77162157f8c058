#include "grammar/matcher.h"

#include <algorithm>

#include "grammar/matcher_expansion.h"

namespace telquel::constraint {
namespace {

using RuleKind = Grammar::Rule::Kind;

// Increments a repetition count. Without a maximum, the count saturates at the minimum, so that the number of
// states stays finite.
int one_more(int count, Lengths lengths) {
  return lengths.max == kUnbounded ? std::min(count + 1, lengths.min) : count + 1;
}

}  // namespace

void Matcher::Expansion::run() {
  resume(options_.stacks);
  while (!pending_.empty()) {
    const Top top = pending_.back();
    pending_.pop_back();
    matcher_.budget_->spend(4);
    if (seen_.insert(top).second) expand(top.first, top.second);
  }
}

void Matcher::Expansion::resume(StacksId id) {
  const Stacks& stacks = *matcher_.stacks_[id];
  options_.may_end = options_.may_end || stacks.has_empty;
  pending_.insert(pending_.end(), stacks.tops.begin(), stacks.tops.end());
}

void Matcher::Expansion::expand(const Frame& frame, StacksId below) {
  const Grammar::Rule& rule = matcher_.grammar_->rule(frame.node);
  const int left = static_cast<int>(rule.parts.size()) - frame.count;
  switch (rule.kind) {
    case RuleKind::kBytes:
      options_.moves.emplace_back(&matcher_.grammar_->bytes_of(rule), below);
      break;
    case RuleKind::kSequence:
      if (left == 0) return resume(below);
      enter(rule.parts[frame.count], left == 1 ? below : matcher_.push({frame.node, frame.count + 1}, below));
      break;
    case RuleKind::kChoice:
      for (const Node part : rule.parts) enter(part, below);
      break;
    case RuleKind::kRepeat:
      if (frame.count >= rule.lengths.min) resume(below);
      if (frame.count < rule.lengths.max)
        enter(rule.parts[0], matcher_.push({frame.node, one_more(frame.count, rule.lengths)}, below));
      break;
    case RuleKind::kText:
      expand_text(matcher_.grammar_->text_of(rule), rule.lengths, frame, below);
      break;
    case RuleKind::kMembers:
      expand_members(matcher_.grammar_->members_of(rule), frame, below);
  }
}

void Matcher::Expansion::expand_text(const Text& text, Lengths lengths, const Frame& frame, StacksId below) {
  const Text::State& state = text.states[frame.state];
  const int room = lengths.max - frame.count;
  if (state.accepts && frame.count >= lengths.min) resume(below);
  if (state.keeps_plain)
    options_.plain_room = std::max(options_.plain_room, room - text.fewest_from(frame.state, 0));
  for (const Text::Edge& edge : state.edges) {
    if (text.fewest_from(edge.to, std::max(0, lengths.min - frame.count - 1)) < room)
      enter(edge.spelling, matcher_.push({frame.node, one_more(frame.count, lengths), edge.to}, below));
  }
}

Matcher::Matcher(const Grammar& grammar, Budget& budget) : grammar_(&grammar), budget_(&budget) {
  state_of(intern({}));
}

Matcher::State Matcher::start(Node root) {
  return root == kNothing ? kDead : state_of(push({root}, intern({true})));
}

Matcher::State Matcher::advance(State state, std::string_view bytes) {
  for (const uint8_t byte : bytes)
    state = options(state).open_keys.empty() ? next(state, byte) : step(state, byte, /*records=*/true);
  return state;
}

Matcher::StacksId Matcher::intern(Stacks stacks) {
  const size_t size = 8 + 3 * stacks.tops.size();
  budget_->spend(8 + stacks.tops.size());
  const auto [found, is_new] = ids_.try_emplace(std::move(stacks), static_cast<StacksId>(stacks_.size()));
  if (is_new) stacks_.push_back(&found->first);
  if (is_new) entries_ += size;
  return found->second;
}

Matcher::StacksId Matcher::unite(std::vector<StacksId> all) {
  budget_->spend(all.size());
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  if (all.size() < 2) return all.empty() ? options_[kDead].stacks : all[0];
  if (const auto known = unions_.find(all); known != unions_.end()) return known->second;
  Stacks result;
  std::map<Frame, std::vector<StacksId>> beneath;
  for (const StacksId id : all) {
    budget_->spend(4 * stacks_[id]->tops.size());
    result.has_empty = result.has_empty || stacks_[id]->has_empty;
    for (const auto& [frame, below] : stacks_[id]->tops) beneath[frame].push_back(below);
  }
  for (auto& [frame, below] : beneath) result.tops.emplace_back(frame, unite(std::move(below)));
  entries_ += 8 + all.size();
  return unions_[all] = intern(std::move(result));
}

Matcher::State Matcher::state_of(StacksId stacks) {
  const auto [found, is_new] = states_.try_emplace(stacks, static_cast<State>(options_.size()));
  if (is_new) {
    options_.push_back({stacks});
    table_.resize(table_.size() + 256, kUnknown);
    entries_ += 64;
    budget_->spend(16);
  }
  return found->second;
}

const Matcher::Options& Matcher::options(State state) {
  Options& options = options_[state];
  if (options.is_known) return options;
  Expansion(*this, options).run();
  options.is_known = true;
  entries_ += options.moves.size() + 3 * options.open_keys.size();
  return options;
}

Matcher::State Matcher::find_next(State state, uint8_t byte) {
  const State result = step(state, byte, /*records=*/false);
  return table_[state * size_t{256} + byte] = result;
}

Matcher::State Matcher::step(State state, uint8_t byte, bool records) {
  const Options& from = options(state);
  budget_->spend(1 + from.moves.size() / 16);
  std::vector<StacksId> reached;
  for (const auto& [bytes, stacks] : from.moves) {
    if ((*bytes)[byte]) reached.push_back(stacks);
  }
  if (!from.open_keys.empty()) return step_in_open_keys(state, byte, records, std::move(reached));
  return reached.empty() ? kDead : state_of(unite(std::move(reached)));
}

bool Matcher::is_crowded() const {
  constexpr size_t kMostEntries = size_t{1} << 20;  // an entry is about 16 bytes
  return entries_ > kMostEntries;
}

Matcher::StacksId Matcher::copy(const Matcher& other, StacksId id, std::map<StacksId, StacksId>& copies) {
  if (const auto known = copies.find(id); known != copies.end()) return known->second;
  Stacks stacks = *other.stacks_[id];
  for (auto& [frame, below] : stacks.tops) {
    below = copy(other, below, copies);
    if (frame.keys.phase == Keys::kInOpenKey)
      frame.state = state_of(copy(other, other.options_[frame.state].stacks, copies));
  }
  std::ranges::sort(stacks.tops);
  return copies[id] = intern(std::move(stacks));
}

Matcher::State Matcher::adopt(Matcher& other, State state) {
  sets_ = std::move(other.sets_);
  std::map<StacksId, StacksId> copies;
  return state_of(copy(other, other.options_[state].stacks, copies));
}

}  // namespace telquel::constraint

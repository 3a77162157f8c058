// The part of Matcher that handles Members nodes. A frame remembers which keys its container already has, so
// the grammar does not have to list every order in which the keys may come.

#include <algorithm>
#include <array>
#include <utility>

#include "grammar/matcher_expansion.h"

namespace telquel::constraint {
namespace {

// Returns the string that stands for the named key `index` in the set of seen keys. No open key can collide
// with it, as 0xFF is not UTF-8.
std::string mark_of(int index) {
  return {'\xFF', static_cast<char>(index >> 16), static_cast<char>(index >> 8), static_cast<char>(index)};
}

const ByteSet& only_byte(char byte) {
  static const std::array<ByteSet, 256> sets = [] {
    std::array<ByteSet, 256> all;
    for (size_t i = 0; i < all.size(); ++i) all[i].set(i);
    return all;
  }();
  return sets[static_cast<uint8_t>(byte)];
}

// Whether an optional member can be added and still leave room for the required members that are missing.
bool has_spare_place(const Members& members, int count, int required_seen) {
  return members.counts.max - count > members.required - required_seen;
}

}  // namespace

bool Matcher::Expansion::may_add_named(const Members& members, const Frame& frame, int index) const {
  matcher_.budget_->spend(2);
  return (members.named[index].is_required || has_spare_place(members, frame.count, frame.keys.required)) &&
         !matcher_.sets_.has(frame.keys.seen, mark_of(index));
}

bool Matcher::Expansion::may_add_open(const Members& members, const Frame& frame, int index) const {
  const Members::Open& open = members.open[index];
  return frame.count >= open.places.min && frame.count <= open.places.max &&
         has_spare_place(members, frame.count, frame.keys.required) &&
         matcher_.has_new_texts(matcher_.start(open.key), frame.keys.seen, frame.keys.lacks_one ? 2 : 1);
}

void Matcher::Expansion::expand_members(const Members& members, const Frame& frame, StacksId below) {
  if (frame.keys.phase == Keys::kInOpenKey) return follow_open_key(members, frame, below);
  if (frame.keys.phase != Keys::kInNamedKey) return finish_member(members, frame, below);
  follow_named_keys(members, frame, below);
  for (int i = 0; frame.state == 0 && i < std::ssize(members.open); ++i) {
    if (!may_add_open(members, frame, i)) continue;
    Frame open = frame;
    open.state = matcher_.start(members.open[i].key);
    open.keys.phase = Keys::kInOpenKey;
    open.keys.index = i;
    open.keys.rivals = frame.keys.seen;
    pending_.emplace_back(open, below);
  }
}

// Adds the moves that continue a named key. The keys are sorted, so those that start with the bytes read so
// far are contiguous, from frame.keys.index on.
void Matcher::Expansion::follow_named_keys(const Members& members, const Frame& frame, StacksId below) {
  const std::vector<Members::Named>& named = members.named;
  const auto end_of_run = [&](int first, size_t length) {
    const std::string_view start = std::string_view(named[first].key).substr(0, length);
    const auto end =
        std::partition_point(named.begin() + first, named.end(),
                             [&](const Members::Named& each) { return each.key.starts_with(start); });
    return static_cast<int>(end - named.begin());
  };
  const size_t length = frame.state;
  const int end = named.empty() ? 0 : end_of_run(frame.keys.index, length);
  for (int i = frame.keys.index; i < end; ++i) {
    if (!may_add_named(members, frame, i)) continue;
    Frame next = frame;
    next.keys.index = i;
    if (named[i].key.size() == length) {
      next.keys.phase = Keys::kAfterNamed;
      enter(named[i].rest, matcher_.push(next, below));
    } else {
      ++next.state;
      options_.moves.emplace_back(&only_byte(named[i].key[length]), matcher_.push(next, below));
      i = end_of_run(i, length + 1) - 1;
    }
  }
}

void Matcher::Expansion::follow_open_key(const Members& members, const Frame& frame, StacksId below) {
  const Keys& keys = frame.keys;
  if (matcher_.may_end(frame.state) && !keys.lacks_one && !matcher_.sets_.has_empty(keys.rivals)) {
    const Keys after{Keys::kAfterOpen, false, keys.required, keys.seen, 0, TextSets::kNone, keys.text};
    enter(members.open[keys.index].rest, matcher_.push({frame.node, frame.count, 0, after}, below));
  }
  if (!matcher_.may_go_on(frame.state)) return;
  options_.open_keys.emplace_back(frame, below);
  // If the key might still equal an earlier key, reserve one character with which it can differ.
  const int spare = keys.rivals != TextSets::kNone || keys.lacks_one ? 1 : 0;
  options_.plain_room = std::max(options_.plain_room, matcher_.plain_room(frame.state) - spare);
}

void Matcher::Expansion::finish_member(const Members& members, const Frame& frame, StacksId below) {
  const Keys& keys = frame.keys;
  TextSets& sets = matcher_.sets_;
  Frame next{frame.node, frame.count + 1, 0, {Keys::kInNamedKey, keys.lacks_one, keys.required, keys.seen}};
  if (keys.phase == Keys::kAfterNamed) {
    next.keys.seen = sets.with(keys.seen, mark_of(keys.index));
    if (members.named[keys.index].is_required) ++next.keys.required;
  } else if (keys.text == Keys::kNotRecorded) {
    next.keys.lacks_one = true;
  } else {
    next.keys.seen = sets.with(keys.seen, sets.text_of(keys.text));
  }
  if (next.count >= members.counts.min && next.keys.required == members.required) resume(below);
  bool has_more = false;
  for (int i = 0; !has_more && i < std::ssize(members.named); ++i) has_more = may_add_named(members, next, i);
  for (int i = 0; !has_more && i < std::ssize(members.open); ++i) has_more = may_add_open(members, next, i);
  if (has_more) enter(members.separator, matcher_.push(next, below));
}

// Steps by one byte from a state that is inside one or more open keys. `reached` holds the stacks that the
// state's other moves lead to.
Matcher::State Matcher::step_in_open_keys(State state, uint8_t byte, bool records,
                                          std::vector<StacksId> reached) {
  Options& from = options_[state];
  const auto step_all = [&] {
    for (auto [frame, below] : from.open_keys) {
      Keys& keys = frame.keys;
      frame.state = next(frame.state, byte);
      keys.rivals = sets_.after(keys.rivals, byte);
      if (!has_new_texts(frame.state, keys.rivals, keys.lacks_one ? 2 : 1)) continue;
      keys.text = records ? sets_.extend(keys.text, byte) : Keys::kNotRecorded;
      reached.push_back(push(frame, below));
    }
    entries_ += 8 + reached.size();
    return reached.empty() ? kDead : state_of(unite(std::move(reached)));
  };
  if (records) return step_all();
  // Cache the result by the byte's effect on the keys: most bytes have the same effect, and so lead to the
  // same state.
  budget_->spend(2 + from.open_keys.size() / 8);
  std::vector<int32_t> effect = reached;
  for (const Frame* previous = nullptr; const auto& [frame, below] : from.open_keys) {
    if (previous == nullptr || previous->state != frame.state || previous->keys.rivals != frame.keys.rivals)
      effect.insert(effect.end(), {next(frame.state, byte), sets_.after(frame.keys.rivals, byte)});
    previous = &frame;
  }
  return remembered(from.by_effect, effect, step_all);
}

// Counts new texts by depth-first search. Every live state leads to some text, so a branch that no text in
// `old` shares counts as one new text at once, and is explored only if more are needed.
bool Matcher::has_new_texts(State state, TextSets::Set old, int64_t count) {
  if (state == kDead) return false;
  int64_t found = old == TextSets::kNone ? 1 : 0;
  if (found >= count) return true;
  for (std::vector pending = {std::pair(state, old)}; !pending.empty() && found < count;) {
    const auto [from, rivals] = pending.back();
    pending.pop_back();
    budget_->spend(16);
    if (rivals == TextSets::kNone) --found;
    if (may_end(from) && !sets_.has_empty(rivals)) ++found;
    for (int byte = 0; byte < 256 && found < count; ++byte) {
      const State to = next(from, static_cast<uint8_t>(byte));
      if (to == kDead) continue;
      if (pending.emplace_back(to, sets_.after(rivals, byte)).second == TextSets::kNone) ++found;
    }
  }
  return found >= count;
}

}  // namespace telquel::constraint

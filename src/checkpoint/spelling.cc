#include "checkpoint/spelling.h"

#include <algorithm>

namespace telquel {
namespace {

// The next whole part of a dotted name that is a number, or an empty view.
std::string_view next_number(std::string_view name) {
  for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    const size_t end = name.find_first_not_of("0123456789", dot + 1);
    if (end != std::string_view::npos && end > dot + 1 && name[end] == '.')
      return name.substr(dot + 1, end - dot - 1);
  }
  return {};
}

std::string with_numbers_of(std::string_view name, std::string_view stored) {
  std::string result;
  while (true) {
    const std::string_view ours = next_number(name);
    const std::string_view theirs = next_number(stored);
    if (ours.empty() || theirs.empty()) return result.append(stored);
    result.append(stored.begin(), theirs.begin()).append(ours);
    name.remove_prefix(ours.end() - name.begin());
    stored.remove_prefix(theirs.end() - stored.begin());
  }
}

}  // namespace

std::string spelling_in_files(std::string_view name, const Checkpoint::Entries& entries,
                              const Checkpoint::Renamer& renamer) {
  std::string best(name);
  if (!renamer) return best;
  size_t most_shared = 0;
  for (const auto& [renamed, entry] : entries) {
    const std::string_view stored = entry.tensor.name;
    // Best case: the files have the same tensor for another layer or expert, so only the numbers differ.
    if (std::string guess = with_numbers_of(name, stored); renamer(guess) == name) return guess;

    const size_t shared = std::ranges::mismatch(name, renamed).in1 - name.begin();
    const std::string_view ending = std::string_view(renamed).substr(shared);
    if (shared <= most_shared || !stored.ends_with(ending)) continue;
    std::string guess =
        std::string(stored.substr(0, stored.size() - ending.size())).append(name.substr(shared));
    if (renamer(guess) != name) continue;
    best = std::move(guess);
    most_shared = shared;
  }
  return best;
}

}  // namespace telquel

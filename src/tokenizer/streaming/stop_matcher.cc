#include "tokenizer/streaming/stop_matcher.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace telquel {

StopMatcher::Search::Search(std::string text) : stop(std::move(text)), border(stop.size()) {
  for (size_t n = 2; n < stop.size(); ++n) border[n] = advance(border[n - 1], stop[n - 1]);
}

size_t StopMatcher::Search::advance(size_t length, char c) const {
  while (length > 0 && stop[length] != c) length = border[length];
  return stop[length] == c ? length + 1 : 0;
}

StopMatcher::StopMatcher(std::vector<std::string> stops) {
  for (std::string& stop : stops) {
    if (stop.empty()) fail(ErrorCode::kInvalidArgument, "a stop string cannot be empty");
    if (find_invalid_utf8(stop) != std::string::npos) {
      fail(ErrorCode::kInvalidArgument, "the stop string {} is not valid UTF-8", quote(stop));
    }
    searches_.emplace_back(std::move(stop));
  }
}

std::string StopMatcher::push(std::string_view text) { return feed(text, /*is_hidden=*/false); }

std::string StopMatcher::push_hidden(std::string_view spelling) {
  const auto holds_it = [&](const Search& search) { return search.stop.find(spelling) != std::string::npos; };
  return std::ranges::any_of(searches_, holds_it) ? feed(spelling, /*is_hidden=*/true) : "";
}

std::string StopMatcher::feed(std::string_view text, bool is_hidden) {
  if (stopped()) return {};
  for (const char c : text) {
    held_ += c;
    is_hidden_.push_back(is_hidden);
    size_t completed = 0;
    for (Search& search : searches_) {
      search.matched = search.advance(search.matched, c);
      if (search.matched == search.stop.size()) completed = std::max(completed, search.matched);
    }
    if (completed > 0) {
      match_ = held_.substr(held_.size() - completed);
      held_.resize(held_.size() - completed);
      return finish();
    }
  }
  size_t undecided = 0;
  for (const Search& search : searches_) undecided = std::max(undecided, search.matched);
  return release(held_.size() - undecided);
}

std::string StopMatcher::finish() {
  for (Search& search : searches_) search.matched = 0;
  return release(held_.size());
}

std::string StopMatcher::release(size_t bytes) {
  std::string text;
  for (size_t i = 0; i < bytes; ++i) {
    if (!is_hidden_[i]) text += held_[i];
  }
  held_.erase(0, bytes);
  is_hidden_.erase(is_hidden_.begin(), is_hidden_.begin() + static_cast<std::ptrdiff_t>(bytes));
  return text;
}

StopWatcher::StopWatcher(std::vector<std::string> stops) : stops_(std::move(stops)) {
  for (const std::string& stop : stops_) longest_ = std::max(longest_, stop.size());
}

void StopWatcher::skip(std::string_view text) {
  recent_ += text;
  recent_.erase(0, recent_.size() - std::min(recent_.size(), longest_));
}

bool StopWatcher::push(std::string_view text) {
  const std::string joined = recent_ + std::string(text);
  const auto found = std::ranges::find_if(stops_, [&](const std::string& stop) {
    return joined.find(stop, recent_.size() - std::min(recent_.size(), stop.size() - 1)) != std::string::npos;
  });
  skip(text);
  if (found != stops_.end()) match_ = *found;
  return found != stops_.end();
}

}  // namespace telquel

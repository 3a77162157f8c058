#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace telquel {

// Cuts streamed text off before its first stop string, even one that spans chunks. The stop string that is
// completed first wins. If several are completed by the same byte, the longest wins.
class StopMatcher {
 public:
  // Throws kInvalidArgument for a stop string that is empty or not UTF-8.
  explicit StopMatcher(std::vector<std::string> stops);

  // Adds a chunk, and returns the text that is safe to output because it can no longer be part of a stop
  // string. After a stop string has matched, it returns "".
  std::string push(std::string_view text);

  // Like push(), for the text of a control token, which is matched but never returned as text. It is ignored
  // unless some stop string contains all of it.
  std::string push_hidden(std::string_view spelling);

  bool stopped() const { return !match_.empty(); }
  // The stop string that ended the text.
  std::string_view match() const { return match_; }

  // Returns the text held back, when the stream ends without a stop.
  std::string finish();

 private:
  // A Knuth-Morris-Pratt search for one stop string.
  struct Search {
    explicit Search(std::string text);
    size_t advance(size_t length, char c) const;

    std::string stop;
    // border[n] is the length of the longest proper prefix of stop[0, n) that is also its suffix.
    std::vector<size_t> border;
    size_t matched = 0;
  };

  std::string feed(std::string_view text, bool is_hidden);
  std::string release(size_t bytes);

  std::vector<Search> searches_;
  std::string held_;
  std::vector<bool> is_hidden_;  // for each byte of held_, whether it came from push_hidden()
  std::string match_;
};

// Detects the chunk of a text that completes a stop string. Unlike StopMatcher, it holds no text back, and a
// match may begin in text that was passed to skip(), such as the prompt.
class StopWatcher {
 public:
  explicit StopWatcher(std::vector<std::string> stops);

  size_t longest() const { return longest_; }  // the longest stop string's bytes; 0 if there are none
  void skip(std::string_view text);
  // Returns whether a stop string ends within `text`.
  bool push(std::string_view text);
  std::string_view match() const { return match_; }

 private:
  std::vector<std::string> stops_;
  size_t longest_ = 0;
  std::string recent_;  // the last longest_ bytes
  std::string match_;
};

}  // namespace telquel

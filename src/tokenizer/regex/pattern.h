#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace telquel {

// A compiled regular expression. Copies are cheap, and it is safe to share between threads.
class Pattern {
 public:
  struct Segment {
    size_t begin, end;
    bool matched;
  };

  // `source` is in Oniguruma's syntax. Throws kUnsupported if it cannot be compiled.
  static Pattern regex(std::string_view source);
  static Pattern literal(std::string_view text);

  // Returns the matches and the gaps between them, which together cover `text`. The text must be valid UTF-8.
  std::vector<Segment> partition(std::string_view text) const;

 private:
  struct Compiled;
  explicit Pattern(std::shared_ptr<const Compiled> compiled);

  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace telquel

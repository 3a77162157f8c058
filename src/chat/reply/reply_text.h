#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace telquel {

inline constexpr std::string_view kJsonSpace = " \t\r\n";

// A place in marked text that is still growing. Nothing here decides before more text could change the
// answer, which is what makes a reply's reading independent of its tokens.
class ReplyText {
 public:
  enum class Found { kNo, kYes, kNotYet };

  struct Run {
    std::string_view text;       // lasts until the next append()
    std::optional<size_t> stop;  // the one that comes next
  };

  void append(std::string_view text) { text_ += text; }
  void end() { ended_ = true; }
  bool ended() const { return ended_; }

  std::string_view rest() const { return std::string_view(text_).substr(position_); }
  size_t position() const { return position_; }
  void move_to(size_t position) { position_ = position; }
  void advance(size_t bytes) { position_ += bytes; }
  std::string_view since(size_t start) const {
    return std::string_view(text_).substr(start, position_ - start);
  }

  // Whether `literal` comes next. An empty one never does.
  Found peek(std::string_view literal) const;
  Found take(std::string_view literal);

  // These return false while the run that they step over may go on. The second stops at markers too.
  bool skip(std::string_view bytes);
  bool skip_until(std::string_view bytes);

  // Takes all that is sure to lie before the first of `stops`.
  Run take_until(std::span<const std::string> stops);

 private:
  std::string text_;
  size_t position_ = 0;
  bool ended_ = false;
};

}  // namespace telquel

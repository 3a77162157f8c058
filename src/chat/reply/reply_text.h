#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace telquel {

inline constexpr std::string_view kJsonSpace = " \t\r\n";
inline constexpr std::string_view kWordBytes =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

inline bool is_among(char byte, std::string_view bytes) { return bytes.find(byte) != std::string_view::npos; }

enum class Found { kNo, kYes, kNotYet };

// How far a reader of a reply has got: it can go on, needs more text, has read its part, or cannot.
enum class Step { kOn, kWait, kDone, kFailed };

// A place in marked text that is still growing. Nothing here decides before more text could change the
// answer, which is what makes a reply's reading independent of its tokens.
class ReplyText {
 public:
  enum class Ending {
    kUnknown,
    kByItself,  // the model ended the reply
    kCutOff,    // a limit or a cancellation ended it
  };

  struct Run {
    std::string_view text;       // lasts until the next append()
    std::optional<size_t> stop;  // the index of the stop that comes next, if one does
  };

  void append(std::string_view text) { text_ += text; }
  void end(Ending ending = Ending::kUnknown) { ending_ = ending; }
  bool ended() const { return ending_.has_value(); }
  bool ended_by_itself() const { return ending_ == Ending::kByItself; }
  bool is_cut_off() const { return ending_ == Ending::kCutOff; }

  std::string_view all() const { return text_; }
  std::string_view rest() const { return std::string_view(text_).substr(position_); }
  size_t position() const { return position_; }
  void move_to(size_t position) { position_ = position; }
  void advance(size_t bytes) { position_ += bytes; }
  std::string_view since(size_t start) const {
    return std::string_view(text_).substr(start, position_ - start);
  }

  // Offsets count from the position. Past the end is a zero.
  char at(size_t offset) const {
    return position_ + offset < text_.size() ? text_[position_ + offset] : '\0';
  }
  bool ends_at(size_t offset) const { return ended() && position_ + offset >= text_.size(); }

  // The offset after the run of `bytes` at `offset`; nothing while that may go on. It looks only a short way,
  // since it starts afresh whenever the text grows.
  std::optional<size_t> look_past(size_t offset, std::string_view bytes) const;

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
  std::optional<Ending> ending_;
};

}  // namespace telquel

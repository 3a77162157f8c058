#include "cli/chat/line_reader.h"

#include <histedit.h>

#include <clocale>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/os/interrupt.h"
#include "base/utf8.h"

namespace telquel::cli {
namespace {

// libedit drops the characters that the locale cannot represent, and containers often set no locale, so this
// switches to a UTF-8 one.
void choose_locale() {
  const char* name = std::setlocale(LC_CTYPE, "");  // NOLINT(concurrency-mt-unsafe)
  if (name == nullptr || name == std::string_view("C") || name == std::string_view("POSIX")) {
    std::setlocale(LC_CTYPE, "C.UTF-8");  // NOLINT(concurrency-mt-unsafe)
  }
}

class LineEditor final : public LineReader {
 public:
  LineEditor() {
    if (!history_ || !editor_) throw std::bad_alloc();
    constexpr int kRememberedLines = 1000;
    history_w(history_.get(), &event_, H_SETSIZE, kRememberedLines);
    history_w(history_.get(), &event_, H_SETUNIQUE, 1);
    el_wset(editor_.get(), EL_HIST, history_w, history_.get());
    el_set(editor_.get(), EL_CLIENTDATA, &prompt_);
    el_set(editor_.get(), EL_PROMPT, current_prompt);
    el_set(editor_.get(), EL_SIGNAL, 1);  // libedit restores the terminal on a signal, and tracks resizes
    el_set(editor_.get(), EL_EDITOR, "emacs");
    for (const auto& [key, action] : {std::pair("^I", "ed-insert"),
                                      {"^R", "em-inc-search-prev"},
                                      {"^W", "ed-delete-prev-word"},
                                      {"\\e[3~", "ed-delete-next-char"}}) {
      el_set(editor_.get(), EL_BIND, key, action, nullptr);
    }
    el_source(editor_.get(), nullptr);  // loads the user's ~/.editrc
  }

  Line read(std::string prompt) override {
    prompt_ = std::move(prompt);
    const InterruptCatcher catcher;
    int length = 0;
    const wchar_t* typed = el_wgets(editor_.get(), &length);
    if (typed == nullptr) {
      std::fputc('\n', stderr);
      return {InterruptCatcher::caught() ? Line::Status::kInterrupted : Line::Status::kEnded};
    }
    std::wstring line(typed, length);
    if (line.ends_with(L'\n')) line.pop_back();
    if (!line.empty()) history_w(history_.get(), &event_, H_ENTER, line.c_str());
    std::string text;
    for (const wchar_t c : line) append_utf8(text, static_cast<char32_t>(c));
    return {Line::Status::kRead, std::move(text)};
  }

 private:
  static char* current_prompt(EditLine* editor) {
    void* prompt = nullptr;
    el_get(editor, EL_CLIENTDATA, &prompt);
    return static_cast<std::string*>(prompt)->data();
  }

  InterruptCatcher between_lines_;
  std::string prompt_;
  HistEventW event_{};
  std::unique_ptr<HistoryW, void (*)(HistoryW*)> history_{history_winit(), history_wend};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{el_init("telquel", stdin, stderr, stderr), el_end};
};

class PlainReader final : public LineReader {
 public:
  Line read(std::string /*prompt*/) override {
    std::string text;
    for (int c = std::getchar(); c != '\n'; c = std::getchar()) {
      if (c == EOF && text.empty()) return {Line::Status::kEnded};
      if (c == EOF) break;
      text += static_cast<char>(c);
      check_message_length(text.size());
    }
    if (text.ends_with('\r')) text.pop_back();
    return {Line::Status::kRead, std::move(text)};
  }
};

}  // namespace

void check_message_length(size_t bytes) {
  if (std::cmp_less_equal(bytes, kLongestPrompt)) return;
  throw std::length_error(
      fmt::format("the message is longer than the limit of {}", format_bytes(kLongestPrompt)));
}

std::unique_ptr<LineReader> make_line_editor() {
  choose_locale();
  return std::make_unique<LineEditor>();
}

std::unique_ptr<LineReader> make_plain_reader() { return std::make_unique<PlainReader>(); }

}  // namespace telquel::cli

#include "chat/reply_parser.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/utf8.h"
#include "chat/reply/call_reader.h"
#include "text/text_stream.h"

namespace telquel {
namespace {

using Found = ReplyText::Found;

// Turns tokens into marked text. A Token's own text lacks the control tokens, and lags while a stop string
// may be starting, so the ids are decoded again, and that text only says how far the reply has got.
class MarkedStream {
 public:
  MarkedStream(const Tokenizer& tokenizer, std::span<const TokenId> prompt, bool keeps_special)
      : stream_(tokenizer, prompt, keeps_special) {}

  // `marker` is what the token stands for, if anything.
  std::string push(TokenId id, std::optional<char> marker, size_t released) {
    std::string text = stream_.push(id);
    const std::string spelling = marker && !text.empty() ? Markers::spell({&*marker, 1}) : "";
    if (!text.ends_with(spelling)) marker.reset();
    if (marker) text.resize(text.size() - spelling.size());
    waiting_.push_back({std::move(text)});
    if (marker) waiting_.push_back({spelling, marker});
    credit_ += released;
    return release(/*last=*/false);
  }

  std::string finish() {
    waiting_.push_back({stream_.finish()});
    return release(/*last=*/true);
  }

 private:
  struct Piece {
    std::string text;  // as plain decoding shows it
    std::optional<char> marker;
  };

  std::string release(bool last) {
    std::string marked;
    for (; !waiting_.empty() && waiting_.front().text.size() <= credit_; waiting_.pop_front()) {
      const Piece& piece = waiting_.front();
      marked += piece.marker ? std::string(1, *piece.marker) : piece.text;
      credit_ -= piece.text.size();
    }
    if (!waiting_.empty() && (last || !waiting_.front().marker)) {
      std::string& text = waiting_.front().text;
      const size_t size = std::min(credit_, find_invalid_utf8(std::string_view(text).substr(0, credit_)));
      marked.append(text, 0, size);
      text.erase(0, size);
      credit_ -= size;
    }
    return marked;
  }

  TextStream stream_;
  std::deque<Piece> waiting_;
  size_t credit_ = 0;  // bytes that the generation has released, and this has not
};

}  // namespace

class ReplyParser::Reader {
 public:
  Reader(ReplyFormat format, const Tokenizer& tokenizer, std::span<const TokenId> prompt)
      : stream_(tokenizer, prompt, format.keeps_special_tokens),
        reading_{.reply = ReplyBuilder(std::move(format.used_ids)),
                 .format = std::move(format),
                 .markers = Markers(tokenizer)},
        text_(reading_.text),
        syntax_(reading_.format.syntax),
        think_open_(reading_.markers.mark(syntax_.think_open)),
        reasoning_ends_{reading_.markers.mark(syntax_.think_close)} {
    if (reading_.format.may_call()) list_openers();
  }

  void push(TokenId id, std::string_view text) {
    text_.append(stream_.push(id, reading_.markers.find(id), text.size()));
    read();
  }

  void finish() {
    text_.append(stream_.finish());
    text_.end();
    read();
    reading_.reply.finish();
  }

  ReplyBuilder& reply() { return reading_.reply; }

 private:
  // Each returns false when it needs more text.
  using State = bool (Reader::*)();

  void list_openers() {
    const CallMarkup& markup = reading_.markup = call_markup(syntax_.calls, reading_.markers);
    for (int newlines = markup.newlines_before; newlines >= 0; --newlines)
      openers_.push_back(std::string(newlines, '\n') + markup.open);
    // Devstral and Qwen3-Coder sometimes leave out the opening marker.
    if (syntax_.calls == CallStyle::kMistral || syntax_.calls == CallStyle::kQwenXml) {
      for (const Tool& tool : reading_.format.tools) {
        if (tool.name.find_first_of(kNotInNames) == std::string::npos)
          openers_.push_back(markup.call_open + tool.name + markup.name_close);
      }
    }
    if (reading_.markers.is_control(markup.open[0])) reasoning_ends_.push_back(markup.open);
  }

  void read() {
    while ((this->*state_)()) {
    }
  }

  bool go(State state) {
    state_ = state;
    return true;
  }

  bool start() {
    if (!text_.skip(kJsonSpace)) return false;
    const Found opened = text_.take(think_open_);
    if (opened == Found::kNotYet) return false;
    if (opened == Found::kNo) text_.move_to(0);
    return go(opened == Found::kYes || syntax_.starts_in_reasoning ? &Reader::open_reasoning
                                                                   : &Reader::open_content);
  }

  bool open_reasoning() {
    return (!syntax_.pads_reasoning || text_.skip("\n")) && go(&Reader::read_reasoning);
  }

  bool read_reasoning() {
    const ReplyText::Run run = text_.take_until(reasoning_ends_);
    const size_t kept = syntax_.pads_reasoning ? run.text.find_last_not_of('\n') + 1 : run.text.size();
    if (kept > 0)
      reply().add_reasoning(std::string(std::exchange(newlines_, 0), '\n') +
                            visible(run.text.substr(0, kept)));
    newlines_ += run.text.size() - kept;
    if (!run.stop) return false;
    if (*run.stop == 0) text_.advance(reasoning_ends_[0].size());
    return go(&Reader::close_reasoning);
  }

  bool close_reasoning() {
    if (syntax_.pads_reasoning && !text_.skip("\n")) return false;
    content_start_ = text_.position();
    return go(&Reader::open_content);
  }

  // Llama's calls need no marker at the start of a reply.
  bool open_content() {
    if (syntax_.calls != CallStyle::kLlama || openers_.empty()) return go(&Reader::read_content);
    if (!text_.skip(kJsonSpace)) return false;
    if (text_.peek("{") == Found::kYes) return open_calls(content_start_);
    text_.move_to(content_start_);
    return go(&Reader::read_content);
  }

  bool read_content() {
    const ReplyText::Run run = text_.take_until(openers_);
    reply().add_content(visible(run.text));
    if (!run.stop) return false;
    const size_t start = text_.position();
    const std::string& opener = openers_[*run.stop];
    if (opener.ends_with(reading_.markup.open)) text_.advance(opener.size());
    return open_calls(start);
  }

  bool open_calls(size_t start) {
    const bool has_tags = !reading_.markup.parameter_open.empty();
    calls_ = has_tags ? make_tag_call_reader(reading_, start) : make_json_call_reader(reading_, start);
    return go(&Reader::read_calls);
  }

  bool read_calls() { return calls_->read() && go(&Reader::read_content); }

  // A control token that opens nothing has no text, as in plain decoding.
  std::string visible(std::string_view marked) const {
    std::string text(marked);
    if (reading_.format.keeps_special_tokens) return text;
    std::erase_if(text, [this](char byte) { return reading_.markers.is_control(byte); });
    return text;
  }

  MarkedStream stream_;
  Reading reading_;
  ReplyText& text_;
  const ReplySyntax& syntax_;
  std::string think_open_;
  std::vector<std::string> reasoning_ends_;
  std::vector<std::string> openers_;  // of calls
  State state_ = &Reader::start;
  size_t newlines_ = 0;  // at the end of the reasoning so far
  size_t content_start_ = 0;
  std::unique_ptr<CallReader> calls_;
};

ReplyParser::ReplyParser(ReplyFormat format, const Tokenizer& tokenizer, std::span<const TokenId> prompt)
    : reader_(std::make_unique<Reader>(std::move(format), tokenizer, prompt)) {}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

std::vector<ReplyEvent> ReplyParser::push(TokenId id, std::string_view text) {
  reader_->push(id, text);
  return reader_->reply().take_events();
}

std::vector<ReplyEvent> ReplyParser::finish() {
  reader_->finish();
  return reader_->reply().take_events();
}

const Message& ReplyParser::message() const { return reader_->reply().message(); }

}  // namespace telquel

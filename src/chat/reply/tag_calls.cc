#include <algorithm>
#include <map>
#include <utility>

#include "chat/reply/call_reader.h"
#include "chat/reply/tagged_argument.h"
#include "chat/reply/tagged_value.h"

namespace telquel {
namespace {

class TagCallReader final : public CallReader {
 public:
  explicit TagCallReader(const Setting& setting) : CallReader(setting) {}

 private:
  using State = Step (TagCallReader::*)();
  using Kind = Tag::Kind;

  Step step() override {
    const Step result = (this->*state_)();
    if (result != Step::kFailed || !may_follow_string_ || is_broken_ || is_trial()) return result;
    is_broken_ = true;
    doubt(text_.position());
    return go(&TagCallReader::close_call);
  }

  bool is_trial() const { return &reply_ != &setting_.reading.reply; }

  // Records irregular markup at `position`. If a string value came earlier, the markup may really be part of
  // that string: see close_call().
  void doubt(size_t position) {
    if (may_follow_string_) doubt_ = std::min(doubt_.value_or(position), position);
  }

  Step go(State state) {
    state_ = state;
    return Step::kOn;
  }

  // An opening tag starts a call only if another tag or JSON follows it. Otherwise it is prose about the tag.
  Step open_call() {
    const std::optional<Tag> tag = peek_tag(text_);
    const std::optional<Tag> next = tag ? peek_next_tag(text_, tag->size) : std::nullopt;
    if (!next) return Step::kWait;
    const bool has_json = next->kind == Kind::kNone && text_.at(tag->size + next->size) == '{';
    if (!choose_tool(tag->name) || (next->kind == Kind::kNone && !has_json && !tag->is_empty))
      return Step::kFailed;
    text_.advance(tag->size);
    start_call();
    if (has_json && !tag->is_empty) {
      json_.emplace(setting_.reading.markers, parameters());
      return go(&TagCallReader::read_json);
    }
    reply_.add_arguments("{");
    return tag->is_empty ? close_call() : go(&TagCallReader::between_parameters);
  }

  Step read_json() {
    const Step result = stream_arguments(*json_);
    return result == Step::kDone ? go(&TagCallReader::end_call) : result;
  }

  Step between_parameters() {
    const std::optional<Tag> tag = text_.skip(kJsonSpace) ? peek_tag(text_) : std::nullopt;
    if (!tag) return Step::kWait;
    if (text_.rest().empty()) return text_.ended_by_itself() && has_required() ? close_call() : Step::kFailed;
    if (tag->opens(Kind::kParameter)) return open_parameter(*tag);
    if (tag->kind != Kind::kCall || !tag->closes) doubt(text_.position());
    if (tag->kind == Kind::kBlock || tag->opens(Kind::kCall)) return go(&TagCallReader::close_call);
    if (!tag->closes) return Step::kFailed;
    text_.advance(tag->size);
    return tag->kind == Kind::kParameter ? Step::kOn : go(&TagCallReader::follow_closer);
  }

  bool has_required() const {
    return std::ranges::all_of(parameters()["required"].items,
                               [&](const Json& key) { return given_.contains(key.text); });
  }

  // A parameter tag after the call's closing tag means that the call was closed too early, and is not whole.
  Step follow_closer() {
    const std::optional<Tag> next = peek_next_tag(text_);
    if (!next) return Step::kWait;
    const bool opens_call = setting_.reading.format.find_tool(next->name) != nullptr && !declares(next->name);
    return next->kind == Kind::kParameter && !opens_call ? Step::kFailed : go(&TagCallReader::close_call);
  }

  // Ends the call. If irregular markup was recorded by doubt() and a well-formed end of a call comes later,
  // all the text up to that end may be one string value. The call is then treated as broken and absorbs that
  // text, so that a call quoted inside the string is not reported either.
  Step close_call() {
    if (doubt_ && !text_.ended()) return Step::kWait;
    if (doubt_ && *doubt_ < last_call_end()) {
      is_broken_ = true;
      if (!is_trial() && text_.position() < last_call_end()) {
        reply_.add_arguments(text_.rest().substr(0, last_call_end() - text_.position()));
        text_.move_to(last_call_end());
      }
    }
    if (is_broken_) return Step::kFailed;
    reply_.add_arguments("}");
    return reply_.end_call() ? Step::kDone : Step::kFailed;
  }

  // The position just after the closing parameter tag of the reply's last well-formed call.
  size_t last_call_end() {
    Reading& reading = setting_.reading;
    if (!reading.last_call_end) {
      const std::string& closer = reading.markup.parameter_close;
      const size_t at = text_.all().rfind(closer + "\n" + reading.markup.call_close);
      reading.last_call_end = closer.empty() || at == std::string_view::npos ? 0 : at + closer.size();
    }
    return *reading.last_call_end;
  }

  Step open_parameter(const Tag& tag) {
    // Reject <parameter=key=value>, in which the end of the value cannot be determined.
    if (tag.name.find('=') != std::string::npos && !declares(tag.name)) return Step::kFailed;
    text_.advance(tag.size);
    key_ = tag.name;
    text_so_far_.clear();
    is_repeat_ = given_.contains(key_);
    if (is_repeat_) doubt(text_.position());
    if (!is_repeat_) reply_.add_arguments((given_.empty() ? "\"" : ", \"") + json_escaped(key_) + "\": ");
    given_.try_emplace(key_);
    argument_.emplace(tag, setting_.reading.markers, parameters());
    // DSML's tags contain a marker token, which ordinary text lacks, so in DSML even a key that the schema
    // does not declare is taken as the next argument.
    const bool takes_any = tag.is_dsml || parameters()["properties"].keys.empty();
    const auto is_awaited = [this, takes_any](const std::string& key) {
      return !given_.contains(key) && (takes_any || declares(key));
    };
    value_.emplace(tag, is_awaited, is_trial());
    is_empty_ = tag.is_empty;
    return go(&TagCallReader::read_value);
  }

  Step read_value() {
    const Step result = is_empty_ ? Step::kDone : value_->read(text_, text_so_far_);
    const bool is_whole = result == Step::kDone;
    std::string json;
    const bool is_sound = argument_->add(text_so_far_, is_whole, json);
    if (result == Step::kFailed || (!is_whole && text_.ended())) json += argument_->held(text_so_far_);
    if (!is_repeat_) reply_.add_arguments(json);
    may_follow_string_ = may_follow_string_ || is_among('"', json);
    if (!is_whole) return result;
    // An argument may come twice, but not with two values.
    if (!is_sound || (is_repeat_ && given_[key_] != text_so_far_)) return Step::kFailed;
    given_[key_] = text_so_far_;
    if (value_->is_left_open()) doubt(text_.position());
    if (const std::optional<size_t> loose = value_->loose_tag()) doubt(*loose);
    return go(&TagCallReader::between_parameters);
  }

  State state_ = &TagCallReader::open_call;
  std::optional<ValueReader> json_;  // for arguments written as JSON instead of tags
  std::map<std::string, std::string> given_;
  std::string key_, text_so_far_;
  bool is_repeat_ = false, is_empty_ = false;
  // Whether a string value may precede the current position: in this call, or in an earlier call or draft.
  bool may_follow_string_ = is_trial() || !reply_.message().tool_calls.empty();
  bool is_broken_ = false;
  std::optional<size_t> doubt_;  // the position of the first irregular markup after a string
  std::optional<TaggedValue> value_;
  std::optional<TaggedArgument> argument_;
};

}  // namespace

std::unique_ptr<CallReader> make_tag_call_reader(const CallReader::Setting& setting) {
  return std::make_unique<TagCallReader>(setting);
}

}  // namespace telquel

#include <algorithm>
#include <map>
#include <utility>

#include "base/parse.h"
#include "chat/reply/call_reader.h"
#include "chat/reply/tagged_value.h"

namespace telquel {
namespace {

// Spells the text of a parameter's tag as JSON, as early as its type is known. Qwen's XML does not say
// whether 5 is a number or a string, and DSML can say it wrongly, so the tool's schema decides.
class TaggedArgument {
 public:
  TaggedArgument(const Tag& tag, const Markers& markers, const JsonValue& parameters)
      : markers_(markers),
        parameters_(parameters),
        path_{tag.name},
        types_(value_types(parameters, path_)),
        is_json_(tag.is_string == false) {
    if (tag.is_string == true && (types_ & kString) != 0) types_ = kString;
  }

  // `text` is all of the value so far. Appends what is new, and returns false once it can be no JSON.
  bool add(std::string_view text, bool is_whole, std::string& json) {
    for (const char c : text.substr(seen_)) {
      if (!is_among(c, kJsonSpace) && letters_++ == 0) first_ = c;
    }
    if (form_ == Form::kHeld) choose_form(json);
    seen_ = text.size();
    if (form_ == Form::kHeld) return !is_whole || convert(text, json);
    const std::string_view fresh = text.substr(std::exchange(written_, text.size()));
    if (form_ == Form::kContainer) return stream_container(fresh, is_whole, json);
    json += json_escaped(fresh) + (is_whole ? "\"" : "");
    return true;
  }

  // What there is of a value that was cut off.
  std::string held(std::string_view text) const {
    return form_ == Form::kHeld ? '"' + json_escaped(text) : "";
  }

 private:
  enum class Form { kHeld, kString, kContainer };

  void choose_form(std::string& json) {
    if (is_json_ && is_among(first_, "{[") && types_ != kString) {
      form_ = Form::kContainer;
      container_.emplace(markers_, parameters_, path_);
    }
    constexpr size_t kLongestWord = 5;  // false
    const bool is_text = letters_ > kLongestWord && !is_among(first_, "{[-0123456789");
    if (!is_json_ && (types_ == kString || ((types_ & kString) != 0 && is_text))) {
      form_ = Form::kString;
      json += '"';
    }
  }

  bool stream_container(std::string_view fresh, bool is_whole, std::string& json) {
    container_text_.append(fresh);
    if (is_whole) container_text_.end();
    if (progress_ == Step::kWait) progress_ = container_->read(container_text_, json);
    if (!is_whole || (progress_ == Step::kDone && trimmed(container_text_.rest(), kJsonSpace).empty()))
      return true;
    json += container_text_.rest();
    return false;
  }

  bool convert(std::string_view text, std::string& json) const {
    const std::string bare = Markers::spell(trimmed(text, kJsonSpace));
    const std::string meant = read_whole_value(bare, markers_, parameters_, path_).value_or("");
    const std::optional<JsonValue> value = JsonValue::try_parse(meant);
    const bool may_be_string = (types_ & kString) != 0;
    bool is_other = value && (is_json_ || value->kind != JsonValue::Kind::kString);
    if (is_other && may_be_string) {
      // A text that the schema takes as it is gives way only to JSON, and to what the template writes.
      const bool is_standard =
          JsonValue::try_parse(bare) || bare == "True" || bare == "False" || bare == "None";
      const bool is_literal = types_ != kAnyType && is_among(first_, "{[");
      const bool fits = (types_ & type_of(*value)) != 0 || (is_json_ && value->is_null());
      is_other = fits && (is_json_ || is_standard || is_literal);
    }
    const bool is_broken = !is_other && is_json_ && !may_be_string;
    json += is_other ? meant : is_broken ? bare : '"' + json_escaped(text) + '"';
    return !is_broken;
  }

  const Markers& markers_;
  const JsonValue& parameters_;
  ValuePath path_;
  JsonTypes types_;
  bool is_json_;  // DSML says so
  Form form_ = Form::kHeld;
  size_t seen_ = 0, written_ = 0;
  size_t letters_ = 0;  // bytes that are not space
  char first_ = ' ';    // of them
  ReplyText container_text_;
  std::optional<ValueReader> container_;
  Step progress_ = Step::kWait;
};

class TagCallReader final : public CallReader {
 public:
  explicit TagCallReader(const Setting& setting) : CallReader(setting) {}

 private:
  using State = Step (TagCallReader::*)();
  using Kind = Tag::Kind;

  Step step() override { return (this->*state_)(); }

  Step go(State state) {
    state_ = state;
    return Step::kOn;
  }

  // A tag that neither another tag nor JSON follows is only being talked about.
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
    if (tag->kind == Kind::kBlock || tag->opens(Kind::kCall)) return close_call();
    if (tag->opens(Kind::kParameter)) return open_parameter(*tag);
    if (!tag->closes) return Step::kFailed;
    text_.advance(tag->size);
    const bool is_repeated = tag->kind == Kind::kParameter;
    return is_repeated ? Step::kOn : go(&TagCallReader::follow_closer);
  }

  bool has_required() const {
    return std::ranges::all_of(parameters()["required"].items,
                               [&](const JsonValue& key) { return given_.contains(key.text); });
  }

  // More of a parameter after the call's closing tag shows that the tag came too early, or was text.
  Step follow_closer() {
    const std::optional<Tag> next = peek_next_tag(text_);
    if (!next) return Step::kWait;
    const bool opens_call = setting_.reading.format.find_tool(next->name) != nullptr && !declares(next->name);
    return next->kind == Kind::kParameter && !opens_call ? Step::kFailed : close_call();
  }

  Step close_call() {
    reply_.add_arguments("}");
    return reply_.end_call() ? Step::kDone : Step::kFailed;
  }

  Step open_parameter(const Tag& tag) {
    // In <parameter=key=value>, no one can say where the value ends.
    if (tag.name.find('=') != std::string::npos && !declares(tag.name)) return Step::kFailed;
    text_.advance(tag.size);
    key_ = tag.name;
    text_so_far_.clear();
    is_repeat_ = given_.contains(key_);
    if (!is_repeat_) reply_.add_arguments((given_.empty() ? "\"" : ", \"") + json_escaped(key_) + "\": ");
    given_.try_emplace(key_);
    argument_.emplace(tag, setting_.reading.markers, parameters());
    // DSML's tags hold a token that is never text, so any key will do there.
    const bool takes_any = tag.is_dsml || parameters()["properties"].keys.empty();
    value_.emplace(tag, [this, takes_any](const std::string& key) {
      return !given_.contains(key) && (takes_any || declares(key));
    });
    is_empty_ = tag.is_empty;
    return go(&TagCallReader::read_value);
  }

  Step read_value() {
    const bool is_whole = is_empty_ || value_->read(text_, text_so_far_) == Step::kDone;
    std::string json;
    const bool is_sound = argument_->add(text_so_far_, is_whole, json);
    if (!is_whole && text_.ended()) json += argument_->held(text_so_far_);
    if (!is_repeat_) reply_.add_arguments(json);
    if (!is_whole) return Step::kWait;
    // An argument may come twice, but not with two values.
    if (!is_sound || (is_repeat_ && given_[key_] != text_so_far_)) return Step::kFailed;
    given_[key_] = text_so_far_;
    return go(&TagCallReader::between_parameters);
  }

  State state_ = &TagCallReader::open_call;
  std::optional<ValueReader> json_;  // in place of parameters
  std::map<std::string, std::string> given_;
  std::string key_, text_so_far_;
  bool is_repeat_ = false, is_empty_ = false;
  std::optional<TaggedValue> value_;
  std::optional<TaggedArgument> argument_;
};

}  // namespace

std::unique_ptr<CallReader> make_tag_call_reader(const CallReader::Setting& setting) {
  return std::make_unique<TagCallReader>(setting);
}

}  // namespace telquel

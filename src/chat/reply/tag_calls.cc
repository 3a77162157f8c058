#include <array>
#include <utility>

#include "base/parse.h"
#include "chat/reply/call_reader.h"
#include "chat/schema_types.h"

namespace telquel {
namespace {

using Found = ReplyText::Found;

// As between the quotes of a JSON string.
std::string escaped(std::string_view marked) {
  const std::string json = JsonValue::string(Markers::spell(marked)).dump();
  return json.substr(1, json.size() - 2);
}

// Qwen's XML does not say whether 5 is a number or a string, so the tool's schema decides. Its template
// writes some words as Python does.
std::string to_json(std::string_view marked, JsonTypes types) {
  std::string json = Markers::spell(trimmed(marked, kJsonSpace));
  if (json == "True") json = "true";
  if (json == "False") json = "false";
  if (json == "None") json = "null";
  const std::optional<JsonValue> value = JsonValue::try_parse(json);
  const bool is_other = value && value->kind != JsonValue::Kind::kString &&
                        ((types & kString) == 0 || (types & type_of(*value)) != 0);
  return is_other ? json : '"' + escaped(marked) + '"';
}

class TagCallReader final : public CallReader {
 public:
  TagCallReader(Reading& reading, size_t start)
      : CallReader(reading, start), text_(reading.text), markup_(reading.markup), reply_(reading.reply) {}

 private:
  using State = Step (TagCallReader::*)();
  enum class Value { kString, kJson, kUndecided };

  Step step() override { return (this->*state_)(); }

  Step go(State state) {
    state_ = state;
    part_ = text_.position();
    return Step::kOn;
  }

  bool dsml() const { return is_dsml(reading_.format.syntax.calls); }

  Step between_calls() {
    if (!text_.skip(kJsonSpace)) return Step::kWait;
    const Found call = text_.take(markup_.call_open);
    if (call != Found::kNo) return call == Found::kYes ? go(&TagCallReader::read_name) : Step::kWait;
    const Step result = expect(markup_.close);
    if (result != Step::kOn) return result;
    return has_called_ ? Step::kDone : give_up();
  }

  Step read_name() {
    if (!text_.skip_until(kNotInKeys)) return Step::kWait;
    const std::string name(trimmed(text_.since(part_), kJsonSpace));
    if (name.empty()) return text_.rest().empty() ? Step::kWait : give_up();
    if (const Step result = expect(markup_.name_close); result != Step::kOn) return result;
    reply_.start_call(name);
    reply_.add_arguments("{");
    commit();
    tool_ = reading_.format.find_tool(name);
    has_called_ = true;
    has_members_ = false;
    return go(&TagCallReader::between_parameters);
  }

  Step between_parameters() {
    if (!text_.skip(kJsonSpace)) return Step::kWait;
    const Found parameter = text_.take(markup_.parameter_open);
    if (parameter != Found::kNo) return parameter == Found::kYes ? go(&TagCallReader::read_key) : Step::kWait;
    if (const Step result = expect(markup_.call_close); result != Step::kOn) return result;
    reply_.add_arguments("}");
    reply_.end_call();
    commit();
    return go(&TagCallReader::between_calls);
  }

  Step read_key() {
    if (!text_.skip_until(kNotInKeys)) return Step::kWait;
    const std::string key(text_.since(part_));
    const Found string = dsml() ? text_.take(kDsmlString) : Found::kNo;
    if (string == Found::kNotYet) return Step::kWait;
    if (string == Found::kNo) {
      if (const Step result = expect(dsml() ? kDsmlJson : ">"); result != Step::kOn) return result;
    }
    reply_.add_arguments((std::exchange(has_members_, true) ? ", \"" : "\"") + escaped(key) + "\": ");
    commit();
    closers_[0] = markup_.parameter_close;
    value_ = dsml() ? Value::kJson : Value::kUndecided;
    if (!dsml()) types_ = tool_ != nullptr ? parameter_types(tool_->parameters, key) : kAnyType;
    if (string == Found::kYes || (!dsml() && types_ == kString)) open_string();
    return go(dsml() ? &TagCallReader::read_value : &TagCallReader::open_line);
  }

  // A value on lines of its own may hold the closing tag, except at the start of a line.
  Step open_line() {
    const Found line = text_.take("\n");
    if (line == Found::kNotYet) return Step::kWait;
    return go(line == Found::kYes ? &TagCallReader::check_for_empty_line : &TagCallReader::read_value);
  }

  Step check_for_empty_line() {
    const Found closed = text_.peek(markup_.parameter_close);
    if (closed == Found::kNotYet) return Step::kWait;
    if (closed == Found::kNo) closers_[0].insert(0, "\n");
    return go(&TagCallReader::read_value);
  }

  Step read_value() {
    const ReplyText::Run run = text_.take_until(closers_);
    std::string_view fresh = run.text;
    if (value_ == Value::kUndecided && ((!run.stop && text_.ended()) || can_only_be_string())) {
      open_string();
      fresh = text_.since(part_);
    }
    if (value_ == Value::kString) reply_.add_arguments(escaped(fresh));
    if (value_ == Value::kJson) reply_.add_arguments(fresh);
    commit();
    if (!run.stop) return Step::kWait;
    if (value_ == Value::kString) reply_.add_arguments("\"");
    if (value_ == Value::kUndecided) reply_.add_arguments(to_json(text_.since(part_), types_));
    text_.advance(closers_[0].size());
    commit();
    return go(&TagCallReader::between_parameters);
  }

  void open_string() {
    value_ = Value::kString;
    reply_.add_arguments("\"");
  }

  // So that a long text streams even where its parameter is optional.
  bool can_only_be_string() const {
    constexpr size_t kLongestWord = 5;
    const std::string_view text = trimmed(text_.since(part_), kJsonSpace);
    return text.size() > kLongestWord &&
           std::string_view("{[-0123456789").find(text[0]) == std::string_view::npos;
  }

  ReplyText& text_;
  const CallMarkup& markup_;
  ReplyBuilder& reply_;
  State state_ = &TagCallReader::between_calls;
  size_t part_ = 0;  // where the present state began
  const Tool* tool_ = nullptr;
  bool has_called_ = false, has_members_ = false;
  std::array<std::string, 1> closers_;
  Value value_ = Value::kString;
  JsonTypes types_ = kAnyType;
};

}  // namespace

std::unique_ptr<CallReader> make_tag_call_reader(Reading& reading, size_t start) {
  return std::make_unique<TagCallReader>(reading, start);
}

}  // namespace telquel

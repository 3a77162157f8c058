#include <optional>
#include <utility>

#include "chat/reply/call_reader.h"

namespace telquel {
namespace {

using Found = ReplyText::Found;

// Finds the end of a JSON value without judging it.
class ValueScanner {
 public:
  enum class Status { kOpen, kClosed, kBroken };

  Status scan(ReplyText& text, const Markers& markers) {
    for (; !text.rest().empty(); text.advance(1)) {
      const char c = text.rest()[0];
      if (in_string_ ? markers.is_control(c) : (c == '<' || Markers::is_marker(c))) return Status::kBroken;
      if (in_string_) {
        in_string_ = escaped_ || c != '"';
        escaped_ = !escaped_ && c == '\\';
      } else if (depth_ == 0 && (c == ',' || c == '}' || c == ']')) {
        return Status::kClosed;  // a number or a word
      } else {
        in_string_ = c == '"';
        depth_ += static_cast<int>(c == '{' || c == '[') - static_cast<int>(c == '}' || c == ']');
      }
      if (depth_ == 0 && !in_string_ && (c == '"' || c == '}' || c == ']')) {
        text.advance(1);
        return Status::kClosed;
      }
    }
    return Status::kOpen;
  }

 private:
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

std::optional<std::string> string_in(std::string_view marked_json) {
  const std::optional<JsonValue> value = JsonValue::try_parse(Markers::spell(marked_json));
  return value && value->kind == JsonValue::Kind::kString ? std::optional(value->text) : std::nullopt;
}

class JsonCallReader final : public CallReader {
 public:
  JsonCallReader(Reading& reading, size_t start) : CallReader(reading, start), text_(reading.text) {}

 private:
  using State = Step (JsonCallReader::*)();

  // What is known of the call being read.
  struct Call {
    std::string name, key;
    std::optional<std::string> held_arguments;  // they came before the name, or inside a string
    bool started = false, has_arguments = false, has_members = false;
  };

  Step step() override { return (this->*state_)(); }

  Step go(State state) {
    state_ = state;
    part_ = text_.position();
    scanner_ = {};
    return Step::kOn;
  }

  Step expect_then(std::string_view literal, State state) {
    if (!text_.skip(kJsonSpace)) return Step::kWait;
    const Step result = expect(literal);
    return result == Step::kOn ? go(state) : result;
  }

  // Without a marker to announce it, only the offer of that very tool tells a call from other JSON.
  bool is_unmarked() const { return reading_.format.syntax.calls == CallStyle::kLlama; }

  Step choose_layout() {
    if (!text_.skip(kJsonSpace) || text_.rest().empty()) return Step::kWait;
    if (text_.rest()[0] != '{' && text_.rest()[0] != '[' && !reading_.markup.name_close.empty())
      return go(&JsonCallReader::read_bare_name);
    in_list_ = text_.take("[") == Found::kYes;
    return go(&JsonCallReader::open_object);
  }

  // Mistral's NAME[CALL_ID]ID[ARGS]{...}

  Step read_bare_name() {
    if (!text_.skip_until(kNotInNames)) return Step::kWait;
    call_.name = text_.since(part_);
    const Found id = text_.take(reading_.markup.id_open);
    if (id == Found::kNotYet) return Step::kWait;
    return call_.name.empty()
               ? give_up()
               : go(id == Found::kYes ? &JsonCallReader::read_bare_id : &JsonCallReader::open_bare_arguments);
  }

  Step read_bare_id() {
    if (!text_.skip_until(kNotInNames)) return Step::kWait;
    id_ = text_.since(part_);
    return go(&JsonCallReader::open_bare_arguments);
  }

  Step open_bare_arguments() {
    const Found marker = text_.take(reading_.markup.name_close);
    if (marker == Found::kNotYet) return Step::kWait;
    if (marker == Found::kNo && text_.peek("{") != Found::kYes) return give_up();
    start_call();
    return go(&JsonCallReader::read_bare_arguments);
  }

  Step read_bare_arguments() {
    const Step result = stream_arguments();
    if (result != Step::kOn) return result;
    reading_.reply.end_call();
    return Step::kDone;
  }

  // {"name": NAME, "arguments": {...}}, with the members in any order

  Step open_object() {
    call_ = {};
    return expect_then("{", &JsonCallReader::open_key);
  }

  Step open_key() {
    if (!text_.skip(kJsonSpace)) return Step::kWait;
    return text_.peek("\"") == Found::kYes ? go(&JsonCallReader::read_key) : give_up();
  }

  Step read_key() {
    if (const Step result = scan(); result != Step::kOn) return result;
    const std::string_view key = text_.since(part_);
    call_.key = key.substr(1, key.size() - 2);
    if (call_.key == "parameters") call_.key = "arguments";
    if (is_unmarked() && !call_.has_members && call_.key != "name" && call_.key != "type") return give_up();
    call_.has_members = true;
    return go(&JsonCallReader::read_colon);
  }

  Step read_colon() { return expect_then(":", &JsonCallReader::open_value); }

  Step open_value() {
    if (!text_.skip(kJsonSpace) || text_.rest().empty()) return Step::kWait;
    const bool is_arguments = call_.key == "arguments";
    if (is_arguments && std::exchange(call_.has_arguments, true)) return give_up();
    if (!is_arguments || call_.name.empty() || text_.rest()[0] != '{') return go(&JsonCallReader::read_value);
    start_call();
    return go(&JsonCallReader::read_arguments);
  }

  Step read_arguments() {
    const Step result = stream_arguments();
    return result == Step::kOn ? go(&JsonCallReader::close_member) : result;
  }

  Step read_value() {
    if (const Step result = scan(); result != Step::kOn) return result;
    const std::optional<std::string> string = string_in(text_.since(part_));
    if (call_.key == "name") {
      if (!string || string->empty() || !call_.name.empty()) return give_up();
      if (is_unmarked() && reading_.format.find_tool(*string) == nullptr) return give_up();
      call_.name = *string;
    } else if (call_.key == "arguments") {
      call_.held_arguments = string.value_or(std::string(text_.since(part_)));
    } else if (call_.key != "id" && (call_.key != "type" || string != "function")) {
      return give_up();
    }
    return go(&JsonCallReader::close_member);
  }

  Step close_member() {
    if (!text_.skip(kJsonSpace)) return Step::kWait;
    if (text_.take(",") == Found::kYes) return go(&JsonCallReader::open_key);
    if (const Step result = expect("}"); result != Step::kOn) return result;
    if (call_.name.empty() || (is_unmarked() && !call_.has_arguments)) return give_up();
    if (!call_.started) {
      start_call();
      reading_.reply.add_arguments(call_.held_arguments.value_or("{}"));
    }
    reading_.reply.end_call();
    commit();
    return go(&JsonCallReader::follow_object);
  }

  // Another object may follow in the same list or between the same markers, and in Llama's after a semicolon.
  Step follow_object() {
    if (!text_.skip(kJsonSpace)) return Step::kWait;
    if (text_.take(in_list_ ? "," : ";") == Found::kYes || text_.peek("{") == Found::kYes)
      return go(&JsonCallReader::open_object);
    if (in_list_ && text_.take("]") == Found::kYes) {
      in_list_ = false;
      commit();
      return Step::kOn;
    }
    const Step result = expect(reading_.markup.close);
    return result == Step::kOn ? Step::kDone : result;
  }

  void start_call() {
    reading_.reply.start_call(call_.name, id_);
    call_.started = true;
    commit();
  }

  Step scan() {
    const ValueScanner::Status status = scanner_.scan(text_, reading_.markers);
    if (status == ValueScanner::Status::kBroken) return give_up();
    return status == ValueScanner::Status::kClosed ? Step::kOn : Step::kWait;
  }

  Step stream_arguments() {
    const size_t start = text_.position();
    const ValueScanner::Status status = scanner_.scan(text_, reading_.markers);
    reading_.reply.add_arguments(text_.since(start));
    commit();
    if (status == ValueScanner::Status::kBroken) return Step::kDone;
    return status == ValueScanner::Status::kClosed ? Step::kOn : Step::kWait;
  }

  ReplyText& text_;
  State state_ = &JsonCallReader::choose_layout;
  size_t part_ = 0;  // where the present state began
  ValueScanner scanner_;
  bool in_list_ = false;
  Call call_;
  std::string id_;
};

}  // namespace

std::unique_ptr<CallReader> make_json_call_reader(Reading& reading, size_t start) {
  return std::make_unique<JsonCallReader>(reading, start);
}

}  // namespace telquel

#include "chat/formats/deepseek_encoder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/json/json.h"
#include "base/utf8.h"
#include "chat/formats/continuation.h"
#include "chat/formats/deepseek_passages.h"
#include "chat/formats/deepseek_template.h"
#include "chat/formats/deepseek_turns.h"
#include "chat/formats/template_files.h"
#include "chat/history.h"

namespace telquel {
namespace {

using deepseek::Mode;
using deepseek::Turn;

constexpr std::string_view kBos = "<｜begin▁of▁sentence｜>";
constexpr std::string_view kEos = "<｜end▁of▁sentence｜>";
constexpr std::string_view kUser = "<｜User｜>";
constexpr std::string_view kAssistant = "<｜Assistant｜>";
constexpr std::string_view kReminder = "<｜latest_reminder｜>";
constexpr std::string_view kThink = "<think>";
constexpr std::string_view kThinkEnd = "</think>";
constexpr std::string_view kDsml = "｜DSML｜";
constexpr std::array kMarkers = {kBos, kEos, kUser, kAssistant, kReminder, kThink, kThinkEnd, kDsml};

constexpr auto kTasks =
    std::to_array<std::string_view>({"action", "authority", "domain", "query", "read_url", "title"});

// The substitutions that Python's str.format makes in DeepSeek's prompt passages: doubled braces, and the
// fields whose values are fixed.
constexpr auto kFields = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"{{", "{"},
    {"}}", "}"},
    {"{dsml_token}", kDsml},
    {"{thinking_start_token}", kThink},
    {"{thinking_end_token}", kThinkEnd},
});

// Markup such as <｜DSML｜invoke is partly ordinary text, whose tokens can merge with the text beside it. So
// a prompt is tokenized as a whole.
struct Prompt {
  std::string text;
  std::vector<ByteRange> data;  // the conversation's own text, which must not become control tokens
};

std::string describe_tools(const std::vector<std::string>& tools) {
  std::string lines;
  for (const std::string& json : tools) {
    const Json tool = Json::parse(json, "a tool");
    if (!tool["function"]["name"].is_string())
      fail(ErrorCode::kInvalidArgument, "the tool {} has no function.name", quote(json));
    lines += (lines.empty() ? "" : "\n") + tool["function"].dump();
  }
  return lines;
}

// Arguments that are not a JSON object are wrapped as {"arguments": TEXT}.
Json parse_arguments(std::string_view json) {
  std::optional<Json> parsed = Json::try_parse(json);
  if (parsed && parsed->is_object()) return std::move(*parsed);
  return Json::object({{"arguments", json}});
}

// The format has no marker to open a system message, or a second assistant message in a row, so such a
// message would run into the text before it. Each is merged with its neighbour, or becomes a user message.
Conversation tidy(Conversation conversation) {
  demote_late_system(conversation);
  merge_adjacent(conversation, Role::kSystem);
  merge_adjacent(conversation, Role::kAssistant);
  align_results(conversation);
  return conversation;
}

class DeepSeekWriter {
 public:
  DeepSeekWriter(const DeepSeekPassages& passages, const Conversation& conversation)
      : passages_(passages), conversation_(tidy(conversation)), mode_(deepseek::read_mode(conversation)) {}

  Prompt write() && {
    const std::vector<Turn> turns = deepseek::arrange_turns(conversation_, mode_);
    markup(kBos);
    if (mode_.thinking) markup(passages_.effort(mode_.effort));
    for (size_t i = 0; i < turns.size(); ++i) {
      if (i + 1 == turns.size() && is_continued(conversation_)) {
        write_unfinished_reply(*turns[i].messages[0], turns[i].reasons);
        break;
      }
      write_turn(turns[i]);
      const bool answered = i + 1 == turns.size() ? conversation_.open_reply
                                                  : turns[i + 1].role == Role::kAssistant ||
                                                        turns[i + 1].role == Role::kLatestReminder;
      if (answered) open_reply(turns[i]);
    }
    return std::move(prompt_);
  }

 private:
  template <class... Texts>
  void markup(const Texts&... texts) {
    ((prompt_.text += texts), ...);
  }

  void data(std::string_view text) {
    if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos)
      fail(ErrorCode::kInvalidArgument, "the conversation's text {} is not UTF-8, at byte {}", quote(text),
           at);
    if (!text.empty()) prompt_.data.push_back({prompt_.text.size(), prompt_.text.size() + text.size()});
    prompt_.text += text;
  }

  // Writes a blank line and then `passage`, filled in as by Python's str.format, with `value` for `field`.
  void write_passage(std::string_view passage, std::string_view field, std::string_view value) {
    markup("\n\n");
    for (size_t brace = 0; (brace = passage.find_first_of("{}")) != std::string_view::npos;) {
      markup(passage.substr(0, brace));
      passage.remove_prefix(brace);
      const auto known = std::ranges::find_if(kFields, [&](auto& f) { return passage.starts_with(f.first); });
      if (known == kFields.end() && !passage.starts_with(field)) {
        fail(ErrorCode::kUnsupported, "{} has a passage with the unknown field {}; update telquel",
             passages_.file().string(),
             quote(passage.substr(0, std::min(passage.find('}'), size_t{60}) + 1)));
      }
      known != kFields.end() ? markup(known->second) : data(value);
      passage.remove_prefix(known != kFields.end() ? known->first.size() : field.size());
    }
    markup(passage);
  }

  void write_turn(const Turn& turn) {
    const Message& first = *turn.messages[0];
    if (turn.role == Role::kAssistant) return write_reply(first, turn.reasons);
    if (turn.asks()) markup(kUser);
    if (turn.role == Role::kLatestReminder) markup(kReminder);
    for (const Message* message : turn.messages) {
      const bool is_result = message->role == Role::kTool;
      markup(message == &first ? "" : "\n\n", is_result ? "<tool_result>" : "");
      data(message->content);
      markup(is_result ? "</tool_result>" : "");
    }
    if (!turn.tools.empty()) write_passage(passages_.tools(), "{tool_schemas}", describe_tools(turn.tools));
    if (!first.response_format.empty()) {
      write_passage(passages_.response_format(), "{schema}",
                    Json::parse(first.response_format, "a response format").dump());
    }
  }

  void write_unfinished_reply(const Message& reply, bool reasons) {
    if (reasons) data(reply.reasoning);
    if (reasons && !is_reasoning_continued(conversation_)) markup(kThinkEnd);
    data(reply.content);
  }

  void write_reply(const Message& reply, bool reasons) {
    if (reasons) {
      data(reply.reasoning);
      markup(kThinkEnd);
    }
    data(reply.content);
    if (!reply.tool_calls.empty()) {
      markup("\n\n<", kDsml, "tool_calls>\n");
      for (const ToolCall& call : reply.tool_calls) write_call(call);
      markup("</", kDsml, "tool_calls>");
    }
    markup(kEos);
  }

  void write_call(const ToolCall& call) {
    markup("<", kDsml, "invoke name=\"");
    data(call.name);
    markup("\">\n");
    const Json arguments = parse_arguments(call.arguments);
    for (size_t i = 0; i < arguments.keys.size(); ++i) {
      const Json& value = arguments.items[i];
      const bool is_string = value.is_string();
      markup(i == 0 ? "<" : "\n<", kDsml, "parameter name=\"");
      data(arguments.keys[i]);
      markup("\" string=\"", is_string ? "true" : "false", "\">");
      data(is_string ? value.text : value.dump());
      markup("</", kDsml, "parameter>");
    }
    markup("\n</", kDsml, "invoke>\n");
  }

  // Appends the markers that prompt the model to answer `turn`. If the turn has a task, such as "title", the
  // task's token asks for a short answer of that kind instead of a normal reply.
  void open_reply(const Turn& turn) {
    const std::string& task = turn.task();
    if (task.empty()) {
      if (turn.asks()) markup(kAssistant, turn.reasons ? kThink : kThinkEnd);
      return;
    }
    if (std::ranges::count(kTasks, task) == 0) {
      fail(ErrorCode::kInvalidArgument, "this model has no task {}; use one of: {}", quote(task),
           fmt::format("{}", fmt::join(kTasks, ", ")));
    }
    if (task == "action") markup(kAssistant, mode_.thinking ? kThink : kThinkEnd);
    markup("<｜", task, "｜>");
  }

  const DeepSeekPassages& passages_;
  Conversation conversation_;
  Mode mode_;
  Prompt prompt_;
};

class DeepSeekEncoder final : public PromptEncoder {
 public:
  explicit DeepSeekEncoder(const Tokenizer& tokenizer) : tokenizer_(tokenizer), passages_(tokenizer) {}

  std::vector<TokenId> encode(const Conversation& conversation) const override {
    const Prompt prompt = DeepSeekWriter(passages_, conversation).write();
    return tokenizer_.encode(prompt.text, {.add_special = false, .plain = prompt.data});
  }

  std::string render(const Conversation& conversation) const override {
    return DeepSeekWriter(passages_, conversation).write().text;
  }

  ReplySyntax reply_syntax(const Conversation& conversation) const override {
    const Mode mode = deepseek::read_mode(conversation);
    if (!mode.thinking || !deepseek::arrange_turns(conversation, mode).back().task().empty())
      return {.calls = CallStyle::kDsml};
    return {.calls = CallStyle::kDsml,
            .think_open = std::string(kThink),
            .think_close = std::string(kThinkEnd),
            .starts_in_reasoning = true};
  }

  std::vector<std::string> efforts() const override { return passages_.effort_levels(); }

 private:
  const Tokenizer& tokenizer_;
  DeepSeekPassages passages_;
};

// Whether config.json names a DeepSeek model other than V4. Those use the same markers in a different format.
bool is_other_generation(const Path& folder) {
  const Path file = folder / "config.json";
  if (!is_file(file)) return false;
  const std::optional<Json> config = Json::try_parse(read_text_file(file, kLargestJsonFile));
  return config && (*config)["model_type"].text.starts_with("deepseek_") &&
         (*config)["model_type"].text != "deepseek_v4";
}

}  // namespace

bool has_deepseek_format(const Tokenizer& tokenizer) {
  if (!std::ranges::all_of(kMarkers, [&](std::string_view name) { return tokenizer.find(name).has_value(); }))
    return false;
  if (const GgufChat* chat = gguf_chat(tokenizer))
    return chat->architecture == "deepseek4" && (!has_templates(tokenizer) || find_deepseek_passages(*chat));
  const Path& folder = tokenizer.folder();
  return is_file(DeepSeekPassages::file_in(folder)) ||
         !(has_templates(tokenizer) || is_other_generation(folder));
}

std::unique_ptr<PromptEncoder> make_deepseek_encoder(const Tokenizer& tokenizer) {
  return std::make_unique<DeepSeekEncoder>(tokenizer);
}

}  // namespace telquel

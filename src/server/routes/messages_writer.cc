#include "server/routes/messages_writer.h"

#include "base/json/json.h"

namespace telquel::server {
namespace {

// A placeholder signature for thinking blocks. Clients drop a block that has none, but nothing verifies it.
constexpr std::string_view kSignature = "unsigned";

Json write_block(const Part& part) {
  if (part.kind == Part::Kind::kText) return Json::object({{"type", "text"}, {"text", part.text}});
  if (part.kind == Part::Kind::kReasoning)
    return Json::object(
        {{"type", "thinking"}, {"thinking", part.text}, {"signature", part.text.empty() ? "" : kSignature}});
  const std::optional<Json> input = part.is_whole ? Json::try_parse(part.text) : std::nullopt;
  return Json::object({{"type", "tool_use"},
                       {"id", part.id},
                       {"name", part.name},
                       {"input", input ? *input : Json::object()}});
}

Json stop_reason(Ending ending) {
  switch (ending) {
    case Ending::kEndOfText:
      return "end_turn";
    case Ending::kStopString:
      return "stop_sequence";
    case Ending::kMaxTokens:
      return "max_tokens";
    case Ending::kContextFull:
      return "model_context_window_exceeded";
    case Ending::kCalls:
      return "tool_use";
    case Ending::kNone:
      break;
  }
  return nullptr;
}

Json write_ending(const Choice& choice) {
  return Json::object(
      {{"stop_reason", stop_reason(choice.ending)},
       {"stop_sequence", choice.ending == Ending::kStopString ? choice.stop_string : Json()}});
}

Json message_usage(const Usage& usage) {
  return Json::object({{"input_tokens", usage.prompt - usage.cached},
                       {"cache_creation_input_tokens", 0},
                       {"cache_read_input_tokens", usage.cached},
                       {"output_tokens", usage.generated}});
}

bool is_unfinished_call(const Part& part) { return part.kind == Part::Kind::kCall && !part.is_whole; }

// A tool_use block cannot mark its input as unfinished, so a truncated call is omitted.
Json write_message(const Reply& reply) {
  Json content = Json::array();
  for (const Part& part : reply.choice().parts) {
    if (!is_unfinished_call(part)) content.push(write_block(part));
  }
  return write_ending(reply.choice())
      .set("id", "msg_" + reply.id)
      .set("type", "message")
      .set("role", "assistant")
      .set("model", reply.model)
      .set("content", content)
      .set("usage", message_usage(reply.usage));
}

class MessageWriter final : public ReplyWriter {
 public:
  Json whole(const Reply& reply) const override { return write_message(reply); }

  void begin_choice(const Reply& reply) override {
    emit("message_start", Json::object({{"message", write_message(reply)}}));
  }

  void begin_part(const Reply& reply) override {
    emit("content_block_start", place_of(reply).set("content_block", write_block(reply.part())));
  }

  void extend_part(const Reply& reply, std::string_view text) override {
    const Part::Kind kind = reply.part().kind;
    if (kind == Part::Kind::kText) emit_delta(reply, "text_delta", "text", text);
    if (kind == Part::Kind::kReasoning) emit_delta(reply, "thinking_delta", "thinking", text);
    if (kind == Part::Kind::kCall) emit_delta(reply, "input_json_delta", "partial_json", text);
  }

  void end_part(const Reply& reply) override {
    if (reply.part().kind == Part::Kind::kReasoning)
      emit_delta(reply, "signature_delta", "signature", kSignature);
    if (is_unfinished_call(reply.part()) && reply.part().text.empty())
      // Send invalid JSON, since clients would read empty input as {}, a complete call.
      extend_part(reply, "{");
    emit("content_block_stop", place_of(reply));
  }

  void end(const Reply& reply) override {
    emit("message_delta",
         Json::object({{"delta", write_ending(reply.choice())}, {"usage", message_usage(reply.usage)}}));
    emit("message_stop", Json::object());
  }

  void keep_alive(const Reply& /*reply*/) override { emit("ping", Json::object()); }

  void fail(const Reply& /*reply*/, const Failure& failure) override {
    emit("error", failure.for_anthropic());
  }

 private:
  static Json place_of(const Reply& reply) {
    return Json::object({{"index", reply.choice().parts.size() - 1}});
  }

  void emit_delta(const Reply& reply, std::string_view type, std::string_view key, std::string_view text) {
    emit("content_block_delta", place_of(reply).set("delta", Json::object({{"type", type}, {key, text}})));
  }
};

}  // namespace

std::unique_ptr<ReplyWriter> make_message_writer() { return std::make_unique<MessageWriter>(); }

}  // namespace telquel::server

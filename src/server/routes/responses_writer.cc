#include "server/routes/responses_writer.h"

#include "base/error.h"
#include "server/routes/custom_tools.h"
#include "server/routes/openai.h"

namespace telquel::server {
namespace {

using PartKind = Part::Kind;
using ToolKind = ResponseTools::Kind;

Json response_usage(const Usage& usage) {
  return Json::object(
      {{"input_tokens", usage.prompt},
       {"input_tokens_details", Json::object({{"cached_tokens", usage.cached}, {"cache_write_tokens", 0}})},
       {"output_tokens", usage.generated},
       {"output_tokens_details", Json::object({{"reasoning_tokens", usage.reasoning}})},
       {"total_tokens", usage.prompt + usage.generated}});
}

Json logprobs_of(const Reply& reply, const Part& part) {
  return write_logprobs(reply,
                        std::span(reply.choice().tokens).first(part.end_token).subspan(part.first_token));
}

Json write_content(const Reply& reply, const Part& part) {
  if (part.kind == PartKind::kReasoning)
    return Json::object({{"type", "reasoning_text"}, {"text", part.text}});
  return Json::object({{"type", "output_text"},
                       {"text", part.text},
                       {"annotations", Json::array()},
                       {"logprobs", logprobs_of(reply, part)}});
}

std::string item_id(const Reply& reply, const Part& part) {
  const char* prefix = part.kind == PartKind::kText ? "msg" : part.kind == PartKind::kCall ? "fc" : "rs";
  return fmt::format("{}_{}_{}", prefix, reply.id, &part - reply.choice().parts.data());
}

const char* status_of(const Reply& reply, const Part& part) {
  const bool is_cut =
      part.kind == PartKind::kCall ? !part.is_whole : reply.choice().is_cut_off() && &part == &reply.part();
  return is_cut ? "incomplete" : "completed";
}

class ResponseWriter final : public ReplyWriter {
 public:
  ResponseWriter(Json settings, ResponseTools tools)
      : settings_(std::move(settings)), tools_(std::move(tools)) {}

  Json whole(const Reply& reply) const override {
    const bool is_cut = reply.choice().is_cut_off();
    const auto item = [&](const Part& part) { return write_item(reply, part, status_of(reply, part)); };
    return write_response(reply, is_cut ? "incomplete" : "completed")
        .set("error", nullptr)
        .set("incomplete_details", is_cut ? Json::object({{"reason", "max_output_tokens"}}) : Json())
        .set("output", Json::written_array(reply.choice().parts, item))
        .set("usage", response_usage(reply.usage));
  }

  void begin(const Reply& reply) override {
    tell("created", Json::object({{"response", write_unfinished(reply, "in_progress", nullptr)}}));
    keep_alive(reply);
  }

  void begin_part(const Reply& reply) override {
    const Part& part = reply.part();
    tell("output_item.added", item_place(reply).set("item", write_item(reply, part, "in_progress")));
    if (part.kind != PartKind::kCall)
      tell("content_part.added", content_place(reply).set("part", write_content(reply, part)));
  }

  // A custom tool's input is inside a JSON string, so it is sent only when the call has ended.
  void extend_part(const Reply& reply, std::string_view text) override {
    const Part& part = reply.part();
    Json delta = content_place(reply).set("delta", text);
    if (part.kind == PartKind::kText) {
      tell("output_text.delta", delta.set("logprobs", write_logprobs(reply, reply.choice().fresh_tokens())));
    } else if (part.kind == PartKind::kReasoning) {
      tell("reasoning_text.delta", delta);
    } else if (tools_.origin_of(part.name).kind == ToolKind::kFunction) {
      tell("function_call_arguments.delta", delta);
    }
  }

  void end_part(const Reply& reply) override {
    const Part& part = reply.part();
    if (part.kind == PartKind::kText) {
      tell("output_text.done",
           content_place(reply).set("text", part.text).set("logprobs", logprobs_of(reply, part)));
    } else if (part.kind == PartKind::kReasoning) {
      tell("reasoning_text.done", content_place(reply).set("text", part.text));
    } else if (const ResponseTools::Origin tool = tools_.origin_of(part.name);
               tool.kind == ToolKind::kCustom) {
      const std::string input = custom_tool_input(part.text);
      tell("custom_tool_call_input.delta", content_place(reply).set("delta", input));
      tell("custom_tool_call_input.done", content_place(reply).set("input", input));
    } else if (tool.kind == ToolKind::kFunction) {
      tell("function_call_arguments.done",
           content_place(reply).set("name", tool.name).set("arguments", part.text));
    }
    if (part.kind != PartKind::kCall)
      tell("content_part.done", content_place(reply).set("part", write_content(reply, part)));
    tell("output_item.done", item_place(reply).set("item", write_item(reply, part, status_of(reply, part))));
  }

  void end(const Reply& reply) override {
    tell(reply.choice().is_cut_off() ? "incomplete" : "completed",
         Json::object({{"response", whole(reply)}}));
  }

  void keep_alive(const Reply& reply) override {
    tell("in_progress", Json::object({{"response", write_unfinished(reply, "in_progress", nullptr)}}));
  }

  void fail(const Reply& reply, const Failure& failure) override {
    const char* code = failure.is_overflow()    ? failure.code()
                       : failure.status() < 500 ? "invalid_prompt"
                                                : "server_error";
    const Json error = Json::object({{"code", code}, {"message", failure.what()}});
    tell("failed", Json::object({{"response", write_unfinished(reply, "failed", error)}}));
  }

  bool streams_overflow() const override { return true; }

 private:
  void tell(std::string_view event, Json members) {
    emit(fmt::format("response.{}", event), members.set("sequence_number", events_told_++));
  }

  static Json item_place(const Reply& reply) {
    return Json::object({{"output_index", reply.choice().parts.size() - 1}});
  }

  static Json content_place(const Reply& reply) {
    Json place = item_place(reply).set("item_id", item_id(reply, reply.part()));
    if (reply.part().kind != PartKind::kCall) place.set("content_index", 0);
    return place;
  }

  Json write_response(const Reply& reply, std::string_view status) const {
    return Json(settings_)
        .set("id", "resp_" + reply.id)
        .set("object", "response")
        .set("created_at", reply.created)
        .set("model", reply.model)
        .set("status", status);
  }

  Json write_unfinished(const Reply& reply, std::string_view status, const Json& error) const {
    return write_response(reply, status)
        .set("error", error)
        .set("incomplete_details", nullptr)
        .set("output", Json::array())
        .set("usage", nullptr);
  }

  Json write_item(const Reply& reply, const Part& part, std::string_view status) const {
    Json item = Json::object({{"id", item_id(reply, part)}, {"status", status}});
    if (part.kind != PartKind::kCall) {
      item.set("content", part.text.empty() ? Json::array() : Json::array({write_content(reply, part)}));
      if (part.kind == PartKind::kText) return item.set("type", "message").set("role", "assistant");
      return item.set("type", "reasoning").set("summary", Json::array());
    }
    const ResponseTools::Origin tool = tools_.origin_of(part.name);
    item.set("call_id", part.id);
    if (tool.kind == ToolKind::kSearch) {
      const std::optional<Json> arguments = Json::try_parse(part.text);
      return item.set("type", "tool_search_call")
          .set("execution", "client")
          .set("arguments", arguments ? *arguments : Json::object());
    }
    item.set("name", tool.name);
    if (!tool.space.empty()) item.set("namespace", tool.space);
    if (tool.kind == ToolKind::kCustom)
      return item.set("type", "custom_tool_call").set("input", custom_tool_input(part.text));
    return item.set("type", "function_call").set("arguments", part.text);
  }

  Json settings_;
  ResponseTools tools_;
  int64_t events_told_ = 0;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_response_writer(Json settings, ResponseTools tools) {
  return std::make_unique<ResponseWriter>(std::move(settings), std::move(tools));
}

}  // namespace telquel::server

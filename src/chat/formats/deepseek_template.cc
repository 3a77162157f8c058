#include "chat/formats/deepseek_template.h"

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "base/error.h"
#include "chat/formats/template_files.h"
#include "jinja/json.h"
#include "jinja/template.h"

namespace telquel {
namespace {

constexpr std::string_view kSampleSchema = R"({"name": "sample"})";

// Renders a system message and a question in thinking mode, with the JSON members `more` as further
// variables. Returns the text between BOS and the question, or nothing if the prompt has another shape.
std::optional<std::string> render_preamble(const jinja::Template& chat_template, std::string_view system,
                                           std::string_view more) {
  constexpr std::string_view kStart = "<｜begin▁of▁sentence｜>";
  constexpr std::string_view kEnd = "<｜User｜>question<｜Assistant｜><think>";
  const std::string json = fmt::format(
      R"({{{} "bos_token": "{}", "thinking": true, "enable_thinking": true, "add_generation_prompt": true,
           "messages": [{{"role": "system", "content": "{}"}}, {{"role": "user", "content": "question"}}]}})",
      more, kStart, system);
  const jinja::Value variables = jinja::from_json(json, jinja::Origin::kData, "a sample conversation");
  const std::string prompt = chat_template.render(variables.dict()).text;
  if (!prompt.starts_with(kStart) || !prompt.ends_with(kEnd)) return std::nullopt;
  return prompt.substr(kStart.size(), prompt.size() - kStart.size() - kEnd.size());
}

std::string with_doubled_braces(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped.append(c == '{' || c == '}' ? 2 : 1, c);
  return escaped;
}

// Returns the passage that `variable` adds after a system message, as a Python format string with `field` in
// the place of the sample schema.
std::optional<std::string> find_schema_passage(const jinja::Template& chat_template,
                                               std::string_view variable, std::string_view field) {
  constexpr std::string_view kBefore = "system\n\n";
  const std::string text = render_preamble(chat_template, "system", variable).value_or("");
  const size_t at = text.find(kSampleSchema);
  if (!text.starts_with(kBefore) || at == std::string::npos) return std::nullopt;
  return with_doubled_braces(text.substr(kBefore.size(), at - kBefore.size())).append(field) +
         with_doubled_braces(text.substr(at + kSampleSchema.size()));
}

std::optional<PythonConstants> probe_template(const jinja::Template& chat_template) {
  const std::optional<std::string> tools = find_schema_passage(
      chat_template, fmt::format(R"("tools": [{{"type": "function", "function": {}}}],)", kSampleSchema),
      "{tool_schemas}");
  const auto effort = [&](std::string_view level) {
    return render_preamble(chat_template, "", fmt::format(R"("reasoning_effort": "{}",)", level));
  };
  const std::optional<std::string> high = effort("high");
  const std::optional<std::string> max = effort("max");
  if (!tools || !high || !max || render_preamble(chat_template, "", "") != "") return std::nullopt;

  PythonConstants constants;
  constants.strings["TOOLS_TEMPLATE"] = *tools;
  if (const auto passage = find_schema_passage(
          chat_template, fmt::format(R"("response_format": {},)", kSampleSchema), "{schema}"))
    constants.strings["response_format_template"] = *passage;
  // The level without a passage is "high" in the first releases, and "low" in later ones.
  PythonConstants::Strings& efforts = constants.dicts["REASONING_EFFORT_PROMPTS"];
  efforts = {{"high", *high}, {"max", *max}};
  if (!high->empty()) efforts["low"] = "";
  return constants;
}

}  // namespace

std::optional<PythonConstants> find_deepseek_passages(const GgufChat& chat) {
  try {
    const std::optional<TemplateSource> source = read_templates(chat).usual;
    return source ? probe_template(jinja::Template(source->text, source->name)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // the template is then used as any other is, which reports its fault
  }
}

}  // namespace telquel

#include "chat/reply/call_markup.h"

namespace telquel {
namespace {

CallMarkup dsml(const std::string& space, const std::string& block) {
  return {.open = "<" + space + block + ">",
          .close = "</" + space + block + ">",
          .newlines_before = 2,
          .call_open = "<" + space + "invoke name=\"",
          .name_close = "\">",
          .call_close = "</" + space + "invoke>",
          .parameter_open = "<" + space + "parameter name=\"",
          .parameter_close = "</" + space + "parameter>"};
}

}  // namespace

CallMarkup call_markup(CallStyle style, const Markers& markers) {
  switch (style) {
    case CallStyle::kMistralList:
    case CallStyle::kMistral:
      return {.open = markers.mark("[TOOL_CALLS]"),
              .name_close = markers.mark("[ARGS]"),
              .id_open = markers.mark("[CALL_ID]")};
    case CallStyle::kDsml:
      return dsml(markers.mark("｜DSML｜"), "tool_calls");
    case CallStyle::kSpacedDsml:
      return dsml(markers.mark("｜DSML｜ "), "calls");
    case CallStyle::kHermes:
      return {
          .open = markers.mark("<tool_call>"), .close = markers.mark("</tool_call>"), .newlines_before = 1};
    case CallStyle::kQwenXml:
      return {.open = markers.mark("<tool_call>"),
              .close = markers.mark("</tool_call>"),
              .newlines_before = 2,
              .call_open = "<function=",
              .name_close = ">",
              .call_close = "</function>",
              .parameter_open = "<parameter=",
              .parameter_close = "</parameter>"};
    case CallStyle::kLlama:
      return {.open = markers.mark("<|python_tag|>")};
    case CallStyle::kNone:
      break;
  }
  return {};
}

}  // namespace telquel

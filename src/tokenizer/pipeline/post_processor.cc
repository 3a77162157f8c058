#include "tokenizer/pipeline/post_processor.h"

#include "base/error.h"

namespace telquel {
namespace {

// A template could repeat one long list of ids many times, so the total length is limited.
void check_length(const Frame& frame, const Component& spec) {
  constexpr size_t kMostTokens = 4096;
  if (frame.before.size() + frame.after.size() > kMostTokens)
    spec.fail_unsupported(fmt::format("a template of over {} tokens", kMostTokens));
}

Frame parse_template(const Component& spec) {
  Frame frame;
  int texts = 0;
  for (const Component& item : spec["single"].items()) {
    if (item["Sequence"]) {
      ++texts;
      continue;
    }
    const Component ids = spec["special_tokens"][item["SpecialToken"]["id"].text()]["ids"];
    if (!ids) ids.fail_expecting("a list");
    for (const Component& id : ids.items()) (texts == 0 ? frame.before : frame.after).push_back(id.index());
    check_length(frame, spec);
  }
  if (texts != 1) spec["single"].fail_unsupported("a template that does not hold the text exactly once");
  return frame;
}

TokenId parse_marker(const Component& spec) {
  const std::vector<Component> pair = spec.items();
  if (pair.size() != 2) spec.fail_expecting("a token and its id");
  return pair[1].index();
}

Frame parse_frame_step(const Component& spec) {
  const std::string type = spec.type();
  if (type == "ByteLevel") return {};  // this step changes only offsets, and adds no ids
  if (type == "TemplateProcessing") return parse_template(spec);
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    return {{parse_marker(spec["cls"])}, {parse_marker(spec["sep"])}};
  }
  spec.fail_unsupported_type();
}

}  // namespace

Frame parse_post_processor(const Component& spec) {
  Frame frame;
  for (const Component& step : spec.steps("processors")) {
    const Frame outer = parse_frame_step(step);
    frame.before.insert(frame.before.begin(), outer.before.begin(), outer.before.end());
    frame.after.insert(frame.after.end(), outer.after.begin(), outer.after.end());
    check_length(frame, spec);
  }
  return frame;
}

}  // namespace telquel

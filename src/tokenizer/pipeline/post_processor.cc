#include "tokenizer/pipeline/post_processor.h"

#include "base/error.h"

namespace telquel {
namespace {

// A template could repeat one long list of ids many times, so the total length is limited.
void check_length(const Frame& frame, const JsonCursor& spec) {
  constexpr size_t kMostTokens = 4096;
  if (frame.before.size() + frame.after.size() > kMostTokens)
    fail_unsupported(spec, fmt::format("a template of over {} tokens", kMostTokens));
}

Frame parse_template(const JsonCursor& spec) {
  Frame frame;
  int texts = 0;
  for (const JsonCursor& item : spec["single"].items()) {
    if (item["Sequence"]) {
      ++texts;
      continue;
    }
    const JsonCursor ids = spec["special_tokens"][item["SpecialToken"]["id"].text()]["ids"];
    if (!ids) ids.reject("must be a list");
    for (const JsonCursor& id : ids.items())
      (texts == 0 ? frame.before : frame.after).push_back(read_index(id));
    check_length(frame, spec);
  }
  if (texts != 1) fail_unsupported(spec["single"], "a template that does not hold the text exactly once");
  return frame;
}

TokenId parse_marker(const JsonCursor& spec) {
  const std::vector<JsonCursor> pair = spec.items();
  if (pair.size() != 2) spec.reject("must be a token and its id");
  return read_index(pair[1]);
}

Frame parse_frame_step(const JsonCursor& spec) {
  const std::string type = spec["type"].text();
  if (type == "ByteLevel") return {};  // this step changes only offsets, and adds no ids
  if (type == "TemplateProcessing") return parse_template(spec);
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    return {{parse_marker(spec["cls"])}, {parse_marker(spec["sep"])}};
  }
  fail_unsupported_type(spec);
}

}  // namespace

Frame parse_post_processor(const JsonCursor& spec) {
  Frame frame;
  for (const JsonCursor& step : read_steps(spec, "processors")) {
    const Frame outer = parse_frame_step(step);
    frame.before.insert(frame.before.begin(), outer.before.begin(), outer.before.end());
    frame.after.insert(frame.after.end(), outer.after.begin(), outer.after.end());
    check_length(frame, spec);
  }
  return frame;
}

}  // namespace telquel

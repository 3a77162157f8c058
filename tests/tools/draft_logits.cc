// usage: draft_logits MODEL DEVICE ID...
//
// Prints the logits of a checkpoint's draft head in f32, a line for each id but the first. Two more lines
// follow, for which the head is given its own best token and its own hidden state.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "base/error.h"
#include "runtime/runtime.h"

namespace telquel {
namespace {

void print_draft_logits(Runtime& runtime, std::span<const TokenId> ids) {
  if (runtime.draft_head() == nullptr) fail(ErrorCode::kNotFound, "the model has no draft head");
  const Program& head = *runtime.draft_head();
  runtime.load();
  SequenceState state;
  std::vector<float> previous(head.values[head.hidden].width);
  TokenId best = 0;
  for (int64_t position = 0; position < std::ssize(ids) + 2; ++position) {
    const bool is_drafted = position >= std::ssize(ids);
    const TokenId id = is_drafted ? best : ids[position];
    Batch batch;
    runtime.pages().release_outside_window(state);
    if (!runtime.pages().extend(state, 1, batch.page_copies)) fail(ErrorCode::kOutOfMemory, "too many ids");
    batch.add_sequence({&id, 1}, position, 1, state.tables, state.steps,
                       ids.first(std::min(position, std::ssize(ids))));
    batch.inputs = {previous};
    runtime.draft_executable().run(batch);
    const std::span<const float> logits = runtime.draft_executable().read(head.logits, 0);
    if (position > 0) fmt::print("{}\n", fmt::join(logits, " "));
    best = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
    if (position + 1 >= std::ssize(ids)) {
      std::ranges::copy(runtime.draft_executable().read(head.hidden, 0), previous.begin());
      continue;
    }
    batch.inputs.clear();
    runtime.executable().run(batch);
    std::ranges::copy(runtime.executable().read(runtime.program().hidden, 0), previous.begin());
  }
}

}  // namespace
}  // namespace telquel

int main(int count, char** arguments) {
  if (count < 4) return 2;
  try {
    std::vector<telquel::TokenId> ids;
    for (int i = 3; i < count; ++i) ids.push_back(std::stoi(arguments[i]));
    telquel::ModelOptions options{.precision = telquel::Precision::kF32, .threads = 1};
    options.devices = {arguments[2]};
    telquel::Runtime runtime(arguments[1], options);
    telquel::print_draft_logits(runtime, ids);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}

#include <algorithm>

#include "base/error.h"
#include "engine/find_tokenizer.h"
#include "runtime/devices.h"
#include "verify/recorder.h"
#include "verify/verify.h"

namespace telquel::verify {
namespace {

constexpr std::string_view kOwnText =
    "In 1887 an engineer came to mend the harbour clock. She measured its pendulum, wrote "
    "`period = 2 * pi * sqrt(length / g)` on the wall, and worked for three weeks.";
constexpr int64_t kOwnTokens = 48;
constexpr int64_t kDecodedTokens = 8;

std::vector<TokenId> choose_ids(const Runtime& runtime, const ModelOptions& options,
                                const std::optional<std::string>& text) {
  const std::unique_ptr<Tokenizer> tokenizer = tokenizer_for(runtime, options);
  std::vector<TokenId> ids;
  if (tokenizer) {
    ids = tokenizer->encode(text.value_or(std::string(kOwnText)), tokenizer->prompt_options());
  } else if (text) {
    fail(ErrorCode::kInvalidArgument, "the model has no tokenizer; give ids instead of a text");
  } else {
    for (int64_t i = 0; i < kOwnTokens; ++i)
      ids.push_back(static_cast<TokenId>((i * i * 7919 + i + 1) % runtime.program().vocabulary()));
  }
  if (!text) ids.resize(std::min({std::ssize(ids), kOwnTokens, runtime.program().max_context}));
  if (ids.empty()) fail(ErrorCode::kInvalidArgument, "the prompt is empty");
  return ids;
}

// Recording activations (taps) prevents kernel fusion, and prefill uses other kernels than decode does. So
// this also runs the sequence without taps, with its last tokens one at a time. The logits must be
// bit-identical to the tapped run's.
Finding check_decoding(std::string_view model, ModelOptions options, const Sequence& sequence) {
  options.reporter = {};
  options.taps = {"*"};
  const Trace tapped = record_trace(model, options, sequence, {});
  options.taps.clear();
  const std::span<const TokenId> ids = sequence.ids;
  Stepper stepper(model, options, std::ssize(ids), 1, {});

  Finding finding{"logits, fused and a token at a time", "", -1, Finding::kValues};
  for (int64_t done = 0; done < std::ssize(ids);) {
    const int64_t prompt_left = std::ssize(ids) - kDecodedTokens - done;
    const std::span<const TokenId> chunk =
        stepper.chunk_of(ids.subspan(done, std::max<int64_t>(prompt_left, 1)));
    stepper.step(chunk);
    done += std::ssize(chunk);
    finding.add_values(done - 1, stepper.last_logits(), tapped.logits->values->row(done - 1));
  }
  return finding;
}

}  // namespace

Comparison verify_back_end(std::string_view model, const ModelOptions& given, std::vector<TokenId> ids,
                           const std::optional<std::string>& text, const VerifyOptions& how) {
  if (std::ranges::all_of(resolve_devices(given.devices),
                          [](const auto& name) { return name == "reference"; }))
    fail(ErrorCode::kInvalidArgument,
         "the reference back end cannot be checked against itself; give a trace");
  Audit audit(given);
  const ModelOptions& options = audit.options();
  {
    const Runtime headers(model, options);
    audit.check_hashes(headers.checkpoint());
    if (ids.empty()) ids = choose_ids(headers, options, text);
  }
  const Sequence sequence{ids, std::ssize(ids)};

  ModelOptions plain = options;
  plain.devices = "reference";
  plain.split.clear();
  plain.taps = {"*"};
  Trace reference = record_trace(model, plain, sequence, how.progress);
  reference.name = "the reference back end";
  Comparison result = verify_against(model, audit, reference, {.isolate = how.isolate, .same_weights = true});
  result.findings.push_back(check_decoding(model, options, sequence));
  return result;
}

}  // namespace telquel::verify

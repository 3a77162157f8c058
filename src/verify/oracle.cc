#include "verify/oracle.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "base/encoding.h"
#include "base/error.h"
#include "checkpoint/config.h"

namespace telquel::verify {
namespace {

// Calls visit(record) for each line that is not blank, until `visit` returns false.
template <class Visit>
void read_records(const Path& path, const Visit& visit) {
  std::string bytes = read_file(path);
  if (bytes.find(std::string(4, '\0')) < 8) {
    fail(ErrorCode::kBadFile,
         "{} holds tensors, not JSON lines; verify and diff read a trace from a file, but not from a pipe",
         path.string());
  }
  const std::string text = decode_text(std::move(bytes), path.string());
  int64_t number = 0;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", begin), text.size());
    const std::string_view line = std::string_view(text).substr(begin, end - begin);
    const std::string origin = fmt::format("{} line {}", path.string(), ++number);
    const bool is_blank = line.find_first_not_of(" \t") == std::string_view::npos;
    if (!is_blank && !visit(Config(parse_json_file(line, origin), origin))) return;
    begin = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
}

TokenId to_token(const Config& record, std::string_view key, int64_t id) {
  if (id < 0 || id > INT32_MAX)
    fail(ErrorCode::kBadFile, "{} holds token id {}, which is out of range", record.where(key), id);
  return static_cast<TokenId>(id);
}

std::vector<TokenId> prompt_of(const Config& record) {
  if (!record.has("prompt_ids")) record.reject("prompt_ids", "a list of token ids");
  std::vector<TokenId> prompt;
  for (const int64_t id : record.integers("prompt_ids")) prompt.push_back(to_token(record, "prompt_ids", id));
  return prompt;
}

class DecodeSteps {
 public:
  // Stores the input token of one decode record, and returns the record's step number.
  int64_t add(const Config& record) {
    const int64_t step = record.integer("step");
    if (step < 0 || step > INT32_MAX) record.reject("step", "a count from 0");
    if (!inputs_.emplace(step, to_token(record, "input_id", record.integer("input_id"))).second)
      record.reject("step", "different in each decode record");
    return step;
  }

  std::vector<TokenId> in_order(const Path& path) const {
    std::vector<TokenId> inputs;
    for (const auto& [step, id] : inputs_) {
      if (step != std::ssize(inputs))
        fail(ErrorCode::kBadFile, "{} lacks decode step {}", path.string(), inputs.size());
      inputs.push_back(id);
    }
    return inputs;
  }

 private:
  std::map<int64_t, TokenId> inputs_;
};

std::vector<RankedToken> ranking_of(const Config& record) {
  const auto reject = [&] {
    record.reject("topk", "a list of objects, each with an id, a logit and a logprob");
  };
  if (!record.value("topk").is_array()) reject();
  std::vector<RankedToken> ranking;
  for (const Json& entry : record.value("topk").items) {
    const auto number = [&](const char* key) {
      if (!entry.contains(key)) reject();
      const Json& value = entry[key];
      if (const std::optional<double> found = value.as<double>()) return *found;
      if (!value.is_null() && value.text != "NaN" && value.text != "Infinity" && value.text != "-Infinity")
        reject();
      return std::nan("");
    };
    const std::optional<int64_t> id = entry["id"].as<int64_t>();
    if (!id) reject();
    ranking.push_back(
        {to_token(record, "topk", *id), static_cast<float>(number("logit")), number("logprob")});
  }
  return ranking;
}

// Infers the engine's precision from its logits. Logits that were rounded to bf16 or f16 all have zeros in
// the low bits of their f32 form.
std::optional<Arithmetic> infer_arithmetic(const Trace& trace) {
  uint32_t bits = 0;
  for (const auto& [position, ranking] : trace.rankings) {
    for (const RankedToken& token : ranking) bits |= std::bit_cast<uint32_t>(token.logit);
  }
  if (std::countr_zero(bits) >= 16) return Arithmetic::kBf16;
  if (std::countr_zero(bits) >= 13) return Arithmetic::kF16;
  return std::nullopt;
}

// Formats a number as Python's json module does, including NaN and Infinity.
std::string json_number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-Infinity" : "Infinity";
  return fmt::format("{}", value);
}

}  // namespace

std::vector<TokenId> read_oracle_prompt(const Path& path) {
  std::vector<TokenId> prompt;
  read_records(path, [&](const Config& record) {
    prompt = prompt_of(record);
    return false;
  });
  if (prompt.empty()) fail(ErrorCode::kBadFile, "{} holds no prompt_ids", path.string());
  return prompt;
}

std::vector<TokenId> read_oracle_inputs(const Path& path) {
  DecodeSteps steps;
  read_records(path, [&](const Config& record) {
    if (record.text("phase", "") == "decode") steps.add(record);
    return true;
  });
  std::vector<TokenId> inputs = steps.in_order(path);
  if (inputs.empty()) fail(ErrorCode::kBadFile, "{} holds no decode steps to force", path.string());
  return inputs;
}

Trace read_oracle(const Path& path) {
  Trace trace{.name = path.string()};
  std::vector<TokenId>& ids = trace.sequence.ids;
  DecodeSteps steps;
  read_records(path, [&](const Config& record) {
    if (ids.empty()) {
      ids = prompt_of(record);
      return !ids.empty();
    }
    if (record.has("prompt_ids"))
      fail(ErrorCode::kBadFile, "{} begins a second run; keep one run in a file", record.where("prompt_ids"));
    const std::string phase = record.text("phase");
    if (phase != "prefill" && phase != "decode") record.reject("phase", "prefill or decode");
    const int64_t position = std::ssize(ids) + (phase == "decode" ? steps.add(record) : -1);
    if (record.integer("pos", position) != position) record.reject("pos", std::to_string(position));
    std::vector<RankedToken> ranking = ranking_of(record);
    if (!ranking.empty() && !trace.rankings.emplace(position, std::move(ranking)).second)
      record.reject("phase", "prefill in one record only");
    return true;
  });
  if (ids.empty()) fail(ErrorCode::kBadFile, "{} holds no prompt_ids", path.string());
  if (trace.rankings.empty())
    fail(ErrorCode::kBadFile, "{} holds no topk tokens to compare; was it cut off?", path.string());
  trace.sequence.prompt_tokens = std::ssize(ids);
  for (const TokenId id : steps.in_order(path)) ids.push_back(id);
  trace.arithmetic = infer_arithmetic(trace);
  return trace;
}

OracleWriter::OracleWriter(const Path& path, std::span<const TokenId> prompt, int64_t context, int64_t top_k)
    : file_(path), prompt_size_(std::ssize(prompt)), top_k_(top_k) {
  file_.write(fmt::format("{{\"prompt_ids\":[{}],\"context\":{}}}\n", fmt::join(prompt, ","), context));
}

void OracleWriter::add_logits(std::span<const float> logits) {
  std::vector<std::string> entries;
  for (const RankedToken& token : best_tokens(logits, top_k_)) {
    entries.push_back(fmt::format(R"({{"id":{},"logit":{},"logprob":{}}})", token.id,
                                  json_number(token.logit), json_number(token.logprob)));
  }
  rankings_.push_back(fmt::format("{}", fmt::join(entries, ",")));
  write_records();
}

void OracleWriter::add_token(TokenId id) {
  inputs_.push_back(id);
  write_records();
}

void OracleWriter::write_records() {
  for (; !rankings_.empty() && (step_ < 0 || !inputs_.empty()); ++step_) {
    const int64_t position = prompt_size_ + step_;
    const std::string head = step_ < 0 ? fmt::format(R"("phase":"prefill","pos":{})", position)
                                       : fmt::format(R"("phase":"decode","step":{},"pos":{},"input_id":{})",
                                                     step_, position, inputs_.front());
    file_.write(fmt::format("{{{},\"topk\":[{}]}}\n", head, rankings_.front()));
    rankings_.pop_front();
    if (step_ >= 0) inputs_.pop_front();
  }
}

}  // namespace telquel::verify

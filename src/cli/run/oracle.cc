#include "cli/run/oracle.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/config.h"

namespace telquel::cli {
namespace {

// Calls visit(record) for each line that is not blank, until it returns false.
template <class Visit>
void read_records(const Path& path, const Visit& visit) {
  const std::string text = read_text_file(path);
  int64_t number = 0;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", begin), text.size());
    const std::string_view line = std::string_view(text).substr(begin, end - begin);
    const std::string origin = fmt::format("{} line {}", path.string(), ++number);
    if (line.find_first_not_of(" \t") != std::string_view::npos &&
        !visit(Config(parse_json(line, origin), origin)))
      return;
    begin = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
}

TokenId to_token(const Config& record, std::string_view key, int64_t id) {
  if (id < 0 || id > INT32_MAX)
    fail(ErrorCode::kBadFile, "{} holds token id {}, which is out of range", record.where(key), id);
  return static_cast<TokenId>(id);
}

// As Python's json module spells it.
std::string json_number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-Infinity" : "Infinity";
  return fmt::format("{}", value);
}

}  // namespace

std::vector<TokenId> read_oracle_prompt(const Path& path) {
  std::vector<TokenId> prompt;
  read_records(path, [&](const Config& record) {
    if (!record.has("prompt_ids")) record.reject("prompt_ids", "a list of token ids");
    for (const int64_t id : record.integers("prompt_ids"))
      prompt.push_back(to_token(record, "prompt_ids", id));
    return false;
  });
  if (prompt.empty()) fail(ErrorCode::kBadFile, "{} holds no prompt_ids", path.string());
  return prompt;
}

std::vector<TokenId> read_oracle_inputs(const Path& path) {
  std::map<int64_t, TokenId> by_step;
  read_records(path, [&](const Config& record) {
    if (record.text("phase", "") != "decode") return true;
    if (!by_step.emplace(record.integer("step"), to_token(record, "input_id", record.integer("input_id")))
             .second) {
      record.reject("step", "different in each decode record");
    }
    return true;
  });
  if (by_step.empty()) fail(ErrorCode::kBadFile, "{} holds no decode steps to force", path.string());
  std::vector<TokenId> inputs;
  for (const auto& [step, id] : by_step) {
    if (step != std::ssize(inputs))
      fail(ErrorCode::kBadFile, "{} lacks decode step {}", path.string(), inputs.size());
    inputs.push_back(id);
  }
  return inputs;
}

std::vector<RankedToken> best_tokens(std::span<const float> logits, int64_t count) {
  const double highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  const double normaliser = highest + std::log(total);

  std::vector<RankedToken> tokens;
  tokens.reserve(logits.size());
  for (TokenId id = 0; id < std::ssize(logits); ++id)
    tokens.push_back({id, logits[id], logits[id] - normaliser});
  const auto end = tokens.begin() + std::min(count, std::ssize(tokens));
  std::ranges::partial_sort(tokens, end, {}, [](const RankedToken& token) {
    return std::pair(std::isnan(token.logit) ? -INFINITY : -token.logit, token.id);
  });
  tokens.erase(end, tokens.end());
  return tokens;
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

}  // namespace telquel::cli

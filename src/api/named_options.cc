#include "api/named_options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "api/precision_names.h"
#include "base/error.h"
#include "base/parse.h"
#include "base/utf8.h"
#include "chat/place.h"

namespace telquel {
namespace {

using Kind = JsonValue::Kind;

template <class Number>
std::optional<Number> number_at(const Place& place) {
  return place.is(Kind::kNumber) ? parse_number<Number>(place.value().text) : std::nullopt;
}

// Remembers the names that were asked for, so as to refuse the others. The engine checks most ranges.
class Reader {
 public:
  explicit Reader(const JsonValue& values) : values_(values, "") {}

  Place operator[](std::string_view name) {
    known_.push_back(name);
    return values_[name];
  }

  template <class Target>
  void integer(std::string_view name, Target& target, int64_t least = 0, int64_t most = INT32_MAX) {
    const std::optional<int64_t> given = (*this)[name].integer(least, most);
    if (!given) return;
    const int64_t value = *given;
    target = value;
  }

  template <class Target>
  void number(std::string_view name, Target& target) {
    const Place place = (*this)[name];
    if (!place) return;
    const double value = number_at<double>(place).value_or(NAN);
    if (!std::isfinite(value)) place.reject("must be a finite number");
    target = value;
  }

  void flag(std::string_view name, bool& target) { target = (*this)[name].flag_or(target); }

  void text(std::string_view name, std::string& target) {
    const Place place = (*this)[name];
    target = place.text_or(target);
    if (target.find('\0') != std::string::npos) place.reject("must not hold a zero byte");
  }

  // One text, or a list of them.
  void texts(std::string_view name, std::vector<std::string>& target) {
    const Place place = (*this)[name];
    for (const Place& item : place.is(Kind::kString) ? std::vector{place} : place.items()) {
      target.push_back(item.text());
      if (target.back().empty()) item.reject("must not be empty");
      if (find_invalid_utf8(target.back()) != std::string::npos) item.reject("is not valid UTF-8");
    }
  }

  void refuse_unknown(std::string_view owner) const {
    for (const std::string& name : values_.value().keys) {
      if (std::ranges::count(known_, name) > 0) continue;
      fail(ErrorCode::kInvalidArgument, "{} is not an option of {}; those are {}", quote(name), owner,
           fmt::format("{}", fmt::join(known_, ", ")));
    }
  }

 private:
  Place values_;
  std::vector<std::string_view> known_;
};

Precision read_precision(const Place& place) {
  const std::string name = place.text_or("auto");
  if (const std::optional<Precision> precision = find_precision(name)) return *precision;
  place.reject(fmt::format("must be {}, not {}", kPrecisionNames, quote(name)));
}

std::optional<uint64_t> read_seed(const Place& place) {
  const std::optional<uint64_t> seed = number_at<uint64_t>(place);
  if (place && !seed) place.reject(fmt::format("must be a whole number from 0 to {}", UINT64_MAX));
  return seed;
}

// JSON cannot spell minus infinity, so false bans a token.
std::vector<std::pair<TokenId, double>> read_logit_bias(const Place& place) {
  std::vector<std::pair<TokenId, double>> biases;
  for (const auto& [key, bias] : place.members()) {
    const std::optional<TokenId> id = parse_number<TokenId>(key);
    if (!id) place.reject(fmt::format("must map token ids to numbers, and {} is no id", quote(key)));
    const bool bans = bias.is(Kind::kBoolean) && !bias.flag_or(true);
    const std::optional<double> amount = bans ? -INFINITY : number_at<double>(bias);
    if (!amount) bias.reject("must be a number, or false to ban the token");
    biases.emplace_back(*id, *amount);
  }
  return biases;
}

}  // namespace

void NamedOptions::set_bool(std::string_view name, bool value) {
  values_.set(name, {Kind::kBoolean, value ? "true" : "false"});
}

void NamedOptions::set_integer(std::string_view name, int64_t value) {
  values_.set(name, {Kind::kNumber, std::to_string(value)});
}

void NamedOptions::set_number(std::string_view name, double value) {
  values_.set(name, {Kind::kNumber, fmt::format("{}", value)});
}

void NamedOptions::set_string(std::string_view name, std::string_view value) {
  values_.set(name, JsonValue::string(value));
}

void NamedOptions::set_json(std::string_view name, std::string_view json) {
  values_.set(name, JsonValue::parse(json, fmt::format("the option {}", quote(name))));
}

ModelOptions NamedOptions::for_model() const {
  ModelOptions options;
  Reader read(values_);
  read.integer("threads", options.threads);
  read.integer("context", options.context, 0, INT64_MAX);
  read.integer("batch_size", options.batch_size);
  read.integer("parallel", options.parallel);
  options.precision = read_precision(read["precision"]);
  read.text("devices", options.devices);
  for (const Place& count : read["split"].items())
    options.split.push_back(count.integer(0, INT32_MAX).value_or(0));
  read.flag("experts_on_cpu", options.experts_on_cpu);
  read.flag("cooperative_matrices", options.cooperative_matrices);
  read.text("isa", options.isa);
  read.flag("fp8_activations", options.fp8_activations);
  read.flag("published_rounding", options.published_rounding);
  read.integer("cache_bytes", options.cache_bytes, 0, INT64_MAX);
  read.integer("expert_memory_bytes", options.expert_memory_bytes, 0, INT64_MAX);
  read.text("tokenizer", options.tokenizer);
  read.text("chat_template", options.chat_template);
  read.text("architecture", options.architecture);
  read.flag("speculate", options.speculation.enabled);
  read.text("draft_model", options.speculation.draft_model);
  for (const auto& [key, value] : read["overrides"].members())
    options.overrides.emplace_back(key, value.value().dump());
  read.flag("force", options.force);
  read.refuse_unknown("a model");
  return options;
}

GenerateOptions NamedOptions::for_generation() const {
  GenerateOptions options;
  SamplingOptions& sampling = options.sampling;
  Reader read(values_);
  read.integer("max_tokens", options.max_tokens, 0, INT64_MAX);
  read.number("temperature", sampling.temperature);
  read.integer("top_k", sampling.top_k);
  read.number("top_p", sampling.top_p);
  read.number("min_p", sampling.min_p);
  read.number("repetition_penalty", sampling.repetition_penalty);
  read.number("presence_penalty", sampling.presence_penalty);
  read.number("frequency_penalty", sampling.frequency_penalty);
  sampling.logit_bias = read_logit_bias(read["logit_bias"]);
  sampling.seed = read_seed(read["seed"]);
  read.texts("stop", options.stop);
  for (const Place& id : read["stop_token_ids"].items()) {
    if (!id) id.reject("must be a token id");
    options.stop_token_ids.push_back(static_cast<TokenId>(*id.integer(0, INT32_MAX)));
  }
  read.flag("skip_special_tokens", options.skip_special_tokens);
  read.flag("ignore_eos", options.ignore_eos);
  read.integer("logprobs", options.logprobs);
  if (const Place schema = read["json_schema"])
    options.json_schema = schema.is(Kind::kString) ? schema.text() : schema.object().dump();
  read.refuse_unknown("a generation");
  return options;
}

}  // namespace telquel

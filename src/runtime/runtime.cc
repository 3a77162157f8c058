#include "runtime/runtime.h"

#include <algorithm>

#include "backends/cpu/cpu_device.h"
#include "backends/cpu/isa.h"
#include "backends/reference/reference_device.h"
#include "base/available_memory.h"
#include "base/error.h"
#include "base/machine.h"
#include "models/architectures.h"
#include "program/cost.h"
#include "program/passes.h"

namespace telquel {
namespace {

// Logits are wide, so a prompt that wants all of them takes them this many rows at a time.
constexpr int64_t kMostPromptOutputs = 48;

void check_range(std::string_view option, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return;
  fail(ErrorCode::kInvalidArgument, "{} is {}, but it must be between {} and {}", option, value, least, most);
}

std::unique_ptr<Device> make_device(const ModelOptions& options, int threads) {
  if (options.devices == "reference") return make_reference_device();
  if (options.devices != "cpu") {
    fail(ErrorCode::kInvalidArgument, "unknown device {}; use cpu or reference", quote(options.devices));
  }
  return cpu::make_cpu_device({&cpu::choose_kernels(options.isa), threads,
                               options.precision != Precision::kF32, options.precision == Precision::kInt8,
                               plan_placement(threads)});
}

}  // namespace

int choose_threads(int requested, const Reporter& reporter) {
  check_range("the number of threads", requested, 0, 4096);
  if (requested > 0) return requested;
  const int cores = usable_cores();
  const ThreadChoice choice = default_threads(cores, cgroup_limits());
  if (choice.count < cores)
    log_info(reporter, fmt::format("using {} of {} cores: {}", choice.count, cores, choice.reason));
  return choice.count;
}

Runtime::Runtime(std::string_view name, const ModelOptions& options, Need need, const Rewrite& rewrite,
                 const MemoryShare& share)
    : reporter_(options.reporter),
      threads_(choose_threads(options.threads, reporter_)),
      device_(make_device(options, threads_)),
      fills_cache_(options.cache_bytes.has_value()) {
  check_range("the batch size", options.batch_size, 1, 1 << 16);
  check_range("the number of parallel sequences", options.parallel, 1, 1 << 16);
  check_range("the context", options.context, 0, INT64_MAX);
  check_range("the size of the cache", options.cache_bytes.value_or(0), 0, INT64_MAX);

  location_ = locate_model(name, need, HubSettings::from_environment(), reporter_);
  checkpoint_ = Checkpoint::open(location_.path, reporter_, options.overrides);
  program_ = build_program(checkpoint_, {options.published_rounding, options.architecture}, reporter_);
  checkpoint_.report_warnings(reporter_);
  if (options.layers) keep_first_layers(program_, std::max<int64_t>(*options.layers, 0));
  choose_rounding(name, options);
  choose_taps(options);
  ModelOptions limits = options;
  if (rewrite) rewrite(program_, limits);
  narrow_to_outputs(program_);
  choose_limits(limits, share);
}

void Runtime::choose_rounding(std::string_view name, const ModelOptions& options) {
  if (!options.fp8_activations && !options.published_rounding) return;
  if (round_fp8_inputs(program_) > 0) return;
  const auto rounds = [](const Node& node) { return is_any_of<RoundToFp8>(node.op); };
  if (!options.fp8_activations && std::ranges::any_of(program_.nodes, rounds)) return;
  fail(ErrorCode::kInvalidArgument, "{} asked for, but {} does not say how to round any{}",
       options.fp8_activations ? "FP8 activations were" : "the published rounding was", name,
       options.fp8_activations ? "" : " activations");
}

void Runtime::choose_taps(const ModelOptions& options) {
  for (const std::string& pattern : options.taps) {
    if (keep_values(program_, pattern) > 0) continue;
    fail(ErrorCode::kInvalidArgument, "no activation is named {}; names look like {}", quote(pattern),
         program_.values[program_.nodes.front().output].name);
  }
  for (ValueId id = 0; id < std::ssize(program_.values); ++id) {
    if (program_.values[id].kept) taps_.push_back(id);
  }
}

int64_t Runtime::cache_bytes(int64_t tokens) const {
  int64_t bytes = 0;
  for (int32_t pool = 0; pool < std::ssize(program_.pools); ++pool) {
    bytes += PageStore::pages_per_sequence(program_.pools[pool], tokens, limits_.rows, true) *
             device_->page_bytes(program_, pool);
  }
  return bytes;
}

int64_t Runtime::cache_capacity() const {
  int64_t bytes = 0;
  for (int32_t pool = 0; pool < std::ssize(program_.pools); ++pool)
    bytes += limits_.pages[pool] * device_->page_bytes(program_, pool);
  return bytes;
}

void Runtime::choose_limits(const ModelOptions& options, const MemoryShare& share) {
  if (options.context > program_.max_context) {
    log_warning(reporter_, fmt::format("the context is capped at the model's {} tokens; if its RoPE is "
                                       "scaled for more, set max_position_embeddings",
                                       program_.max_context));
  }
  int64_t context = std::min(options.context > 0 ? options.context : INT64_MAX, program_.max_context);
  limits_.rows = std::min<int64_t>(options.batch_size, context * options.parallel);
  limits_.outputs = std::min<int64_t>(limits_.rows, std::max<int64_t>(options.parallel, kMostPromptOutputs));

  const int64_t memory = std::max<int64_t>(0, memory_limit() - share.taken);
  memory_ = MemoryPlan::of_weights(program_, *device_, memory);
  memory_.taken = share.taken;
  limits_.context = context;
  memory_.scratch = device_->scratch_bytes(program_, limits_);
  const int64_t most_cache = std::min(share.most_cache, options.cache_bytes.value_or(INT64_MAX));
  const int64_t budget = std::min(memory_.cache_budget(), most_cache);
  if (options.context == 0 && cache_bytes(context) > budget) {
    while (context > kPageRows && cache_bytes(context) > budget) context /= 2;
    // Where nothing is left for a cache, the refusal will say what a short context needs.
    if (budget > 0)
      log_info(reporter_,
               fmt::format("the context is {} of the model's {} tokens, to fit in {} of memory", context,
                           program_.max_context, format_bytes(budget == most_cache ? budget : memory)));
  }
  if (cache_bytes(context) > memory) {
    fail(ErrorCode::kOutOfMemory,
         "a context of {} tokens needs {} of cache, and there is {} of memory{}; lower it", context,
         format_bytes(cache_bytes(context)), format_bytes(memory), memory_.beside());
  }
  limits_.context = context;
  memory_.cache = cache_bytes(context);
  limits_.expert_bytes = memory_.expert_budget(options.expert_memory_bytes);
  if (fills_cache_) {
    choose_pages(options.parallel,
                 std::min(budget, memory_.spare_for_cache(memory_available() - share.taken)));
  } else {
    choose_pages(options.parallel, budget);
  }
  if (cache_capacity() > options.cache_bytes.value_or(INT64_MAX)) {
    log_warning(reporter_, fmt::format("the cache is raised to {}, which one context of {} tokens needs",
                                       format_bytes(cache_capacity()), context));
  }
}

// Short sequences can share the pages of one long one, but each needs a whole window of its own, and a last
// page of summaries, which may span more than the context.
void Runtime::choose_pages(int64_t parallel, int64_t budget) {
  const int64_t most_sequences = fills_cache_ ? INT32_MAX : parallel;
  const auto last_pages = [&](const PoolInfo& pool) { return pool.tokens_per_row > 1 ? parallel - 1 : 0; };
  const auto sequences_in = [&](int64_t bytes, int64_t bytes_each) {
    return std::clamp(static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(bytes_each, 1)), 1.0,
                      static_cast<double>(most_sequences));
  };
  const auto pages_of = [&](const PoolInfo& pool) {
    return PageStore::pages_per_sequence(pool, limits_.context, limits_.rows, true);
  };
  int64_t window_bytes = 0;
  for (int32_t i = 0; i < std::ssize(program_.pools); ++i) {
    budget -= last_pages(program_.pools[i]) * device_->page_bytes(program_, i);
    if (program_.pools[i].reach < limits_.context)
      window_bytes += pages_of(program_.pools[i]) * device_->page_bytes(program_, i);
  }
  const int64_t whole_bytes = memory_.cache - window_bytes;
  const double windows = std::max(sequences_in(budget, memory_.cache),
                                  sequences_in(std::min(budget / 4, budget - whole_bytes), window_bytes));
  const double whole =
      sequences_in(budget - static_cast<int64_t>(windows * static_cast<double>(window_bytes)), whole_bytes);
  for (const PoolInfo& pool : program_.pools) {
    const double pages =
        (pool.reach < limits_.context ? windows : whole) * static_cast<double>(pages_of(pool)) +
        static_cast<double>(last_pages(pool));
    limits_.pages.push_back(static_cast<int64_t>(std::min(pages, double{INT32_MAX})));
  }
}

void Runtime::load() {
  if (const auto refusal = memory_.refusal()) fail(ErrorCode::kOutOfMemory, "{}", *refusal);
  // Not checked while planning, when only the headers may have been fetched.
  for (const Node& node : program_.nodes) {
    for (const Matrix* matrix : matrices_of(node.op)) {
      if (std::isfinite(matrix->factor)) continue;
      fail(ErrorCode::kBadFile, "{}: {}{}.weight_global_scale is zero, and it divides",
           checkpoint_.path().string(), program_.values[node.output].name,
           is_any_of<Experts>(node.op) ? ".*" : "");
    }
  }
  log_info(reporter_, fmt::format("{}, {} of weights, context {}; {}", architecture_name(checkpoint_),
                                  format_bytes(memory_.cost.weight_bytes), limits_.context,
                                  device_->describe(program_)));
  if (memory_.cost.expert_bytes > 0 || !memory_.weights_fit())
    log_info(reporter_, memory_.describe(limits_.expert_bytes));
  if (fills_cache_)
    log_info(reporter_,
             fmt::format("the cache grows as it is used, up to {}", format_bytes(cache_capacity())));
  checkpoint_.prepare_to_stream();
  executable_ = device_->compile(program_, limits_);
  pages_ = std::make_unique<PageStore>(program_.pools, limits_.pages, !fills_cache_);
}

void Runtime::warn_of_unused_overrides() const {
  for (const std::string& key : checkpoint_.unread_overrides()) {
    log_warning(reporter_, fmt::format("setting {} has no effect here", quote(key)));
  }
}

}  // namespace telquel

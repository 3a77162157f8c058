#include "runtime/deployment.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "runtime/cluster/pipeline.h"
#include "runtime/devices.h"
#include "runtime/watched.h"

namespace telquel {
namespace {

// Logits are wide, so a prompt that wants all of them takes them this many rows at a time.
constexpr int64_t kMostPromptOutputs = 48;

// Where no context is asked for, layers are placed so as to leave room for this much.
constexpr int64_t kUsualContext = 16384;

int64_t planned_context(const Program& program, int64_t asked) {
  return std::min(asked > 0 ? asked : kUsualContext, program.max_context);
}

}  // namespace

// Ranks idle while a step's first chunk reaches them and after its last has left, so a step has many.
int64_t cluster_step(int64_t batch_size, int64_t ranks) {
  constexpr int64_t kChunksPerRank = 8;
  constexpr int64_t kLongestStep = 16384;
  return ranks == 1 ? batch_size
                    : std::max(batch_size, std::min(batch_size * kChunksPerRank * ranks, kLongestStep));
}

std::vector<int64_t> layers_by_rank(const Program& program, std::span<const int64_t> memories,
                                    int64_t context) {
  const std::vector<int64_t> bytes = layer_bytes(program, planned_context(program, context), true);
  if (memories.size() > bytes.size())
    fail(ErrorCode::kInvalidArgument, "{} ranks are too many for a model of {} layers", memories.size(),
         bytes.size());
  return share_layers(bytes, memories, 1);
}

Deployment::Deployment(const Program& program, const ModelOptions& options, int threads,
                       const MemoryShare& share)
    : program_(program),
      cluster_(options.cluster),
      reporter_(options.reporter),
      batch_size_(options.batch_size),
      seats_(open_seats(program, options, threads, share.taken)) {
  if (options.context > program.max_context) {
    log_warning(reporter_, fmt::format("the context is capped at the model's {} tokens; if its RoPE is "
                                       "scaled for more, set max_position_embeddings",
                                       program.max_context));
  }
  limits_.context = std::min(options.context > 0 ? options.context : INT64_MAX, program.max_context);
  limits_.rows = std::min(cluster_step(batch_size_, cluster_ != nullptr ? cluster_->size() : 1),
                          limits_.context * options.parallel);
  limits_.outputs = std::min<int64_t>(limits_.rows, std::max<int64_t>(options.parallel, kMostPromptOutputs));

  choose_layers(options);
  cut_stages(options.experts_on_cpu);
  for (Seat& seat : seats_) {
    seat.weigh(limits_of_a_run());
    seat.plan.taken = share.taken;
  }
  const int64_t most_cache = std::min(share.most_cache, options.cache_bytes.value_or(INT64_MAX));
  choose_context(options, most_cache);
  choose_pages(options, most_cache);
  for (const Seat& seat : seats_) {
    memory_.add(seat.plan);
    memory_.limit += seat.plan.limit;
    if (seat.expert_bytes) limits_.expert_bytes = limits_.expert_bytes.value_or(0) + *seat.expert_bytes;
  }
}

Limits Deployment::limits_of_a_run() const {
  const int64_t rows = std::min(limits_.rows, batch_size_);
  return {rows, std::min(limits_.outputs, rows), limits_.context, limits_.pages};
}

void Deployment::choose_layers(const ModelOptions& options) {
  const int rank = cluster_ != nullptr ? cluster_->rank() : 0;
  const int64_t layers = std::ssize(layer_starts(program_)) - 1;
  std::span<Seat> named(seats_);
  if (named.back().name == kExpertsSeat) named = named.first(named.size() - 1);
  std::vector<int64_t> counts{layers};

  if (!options.split.empty()) {
    const std::vector<int64_t> devices = gather(cluster_, std::ssize(named));
    check_split(options.split, std::reduce(devices.begin(), devices.end()), layers);
    const auto own = options.split.begin() + std::reduce(devices.begin(), devices.begin() + rank);
    counts.assign(own, own + std::ssize(named));
    layers_ = {std::reduce(options.split.begin(), own),
               std::reduce(options.split.begin(), own + std::ssize(named))};
    if (layers_.count() == 0) fail(ErrorCode::kInvalidArgument, "the split gives rank {} no layer", rank);
  } else {
    if (cluster_ != nullptr) {
      int64_t on_gpus = 0;
      int64_t in_all = 0;
      for (const Seat& seat : seats_) {
        on_gpus += seat.on_host ? 0 : seat.memory;
        in_all += seat.memory;
      }
      std::vector<int64_t> memories = gather(cluster_, in_all);
      const std::vector<int64_t> gpus = gather(cluster_, on_gpus);
      if (std::reduce(gpus.begin(), gpus.end()) / 5 * 4 >= cost_of(program_).weight_bytes) memories = gpus;
      counts = layers_by_rank(program_, memories, options.context);
    }
    layers_.first = std::reduce(counts.begin(), counts.begin() + rank);
    layers_.end = layers_.first + counts[rank];
    counts = {layers_.count()};
    if (named.size() > 1) {
      std::vector<Room> rooms;
      for (const Seat& seat : named)
        rooms.push_back(
            {seat.memory / 10 * 9 - seat.device->scratch_bytes(program_, limits_of_a_run()), seat.on_host});
      const std::vector<int64_t> bytes =
          layer_bytes(program_, planned_context(program_, options.context), !options.experts_on_cpu);
      counts = fill_devices(std::span(bytes).subspan(layers_.first, layers_.count()), rooms);
    }
  }

  int64_t next = layers_.first;
  for (size_t i = 0; i < named.size(); next += counts[i++]) named[i].layers = {next, next + counts[i]};
}

void Deployment::cut_stages(bool experts_on_cpu) {
  const std::vector<int64_t> starts = layer_starts(program_);
  const auto host = std::ranges::find_if(seats_, &Seat::on_host);
  for (Seat& seat : seats_) {
    int64_t first = starts[seat.layers.first];
    const int64_t end = starts[seat.layers.end];
    for (int64_t node = first; experts_on_cpu && !seat.on_host && node < end; ++node) {
      if (!is_any_of<Experts>(program_.nodes[node].op)) continue;
      seat.stages.push_back(cut_stage(program_, first, node));
      host->stages.push_back(cut_stage(program_, node, node + 1));
      first = node + 1;
    }
    if (first < end) seat.stages.push_back(cut_stage(program_, first, end));
  }
  std::erase_if(seats_, [](const Seat& seat) { return seat.stages.empty(); });
}

std::string Deployment::label(const Seat& seat) const {
  return seats_.size() == 1 && seat.on_host ? "" : fmt::format("on {}, ", seat.name);
}

void Deployment::choose_context(const ModelOptions& options, int64_t most_cache) {
  int64_t& context = limits_.context;
  for (const Seat& seat : seats_) {
    const int64_t budget = std::min(seat.plan.cache_budget(), most_cache);
    const auto fits = [&] { return seat.cache_bytes(context, limits_.rows) <= std::max<int64_t>(budget, 0); };
    if (options.context > 0 || fits()) continue;
    while (context > kPageRows && !fits()) context /= 2;
    if (budget <= 0) continue;  // the refusal will say what a short context needs
    log_info(reporter_, fmt::format("{}the context is {} of the model's {} tokens, to fit in {} of memory",
                                    label(seat), context, program_.max_context,
                                    format_bytes(budget == most_cache ? budget : seat.memory)));
  }
  context = least_of(cluster_, {context})[0];
  for (Seat& seat : seats_) {
    seat.plan.cache = seat.cache_bytes(context, limits_.rows);
    if (seat.plan.cache > seat.memory) {
      fail(ErrorCode::kOutOfMemory,
           "{}a context of {} tokens needs {} of cache, and there is {} of memory{}; lower it", label(seat),
           context, format_bytes(seat.plan.cache), format_bytes(seat.memory), seat.plan.beside());
    }
    if (seat.on_host) seat.expert_bytes = seat.plan.expert_budget(options.expert_memory_bytes);
  }
}

// A page has the same number on every device, so the one with the least room decides.
void Deployment::choose_pages(const ModelOptions& options, int64_t most_cache) {
  const bool fills = options.cache_bytes.has_value();
  const int64_t all_caches = cache_bytes(limits_.context);
  std::vector<int64_t> pages(program_.pools.size(), INT32_MAX);
  for (const Seat& seat : seats_) {
    const double part =
        static_cast<double>(seat.plan.cache) / static_cast<double>(std::max<int64_t>(all_caches, 1));
    const auto allowed =
        static_cast<int64_t>(part * static_cast<double>(std::min(most_cache, int64_t{1} << 60)));
    const int64_t budget = std::min(
        {seat.plan.cache_budget(), allowed, fills ? seat.plan.spare_for_cache(seat.available) : INT64_MAX});
    const std::vector<int64_t> own =
        seat.pages_within(budget, limits_, options.parallel, fills ? INT32_MAX : options.parallel);
    std::ranges::transform(pages, own, pages.begin(), std::ranges::min);
  }
  limits_.pages = least_of(cluster_, pages);
  if (cache_capacity() > options.cache_bytes.value_or(INT64_MAX)) {
    log_warning(reporter_, fmt::format("the cache is raised to {}, which one context of {} tokens needs",
                                       format_bytes(cache_capacity()), limits_.context));
  }
}

std::span<const Node> Deployment::own_nodes() const {
  const std::vector<int64_t> starts = layer_starts(program_);
  return {program_.nodes.begin() + starts[layers_.first], program_.nodes.begin() + starts[layers_.end]};
}

int64_t Deployment::cache_bytes(int64_t tokens) const {
  int64_t bytes = 0;
  for (const Seat& seat : seats_) bytes += seat.cache_bytes(tokens, limits_.rows);
  return bytes;
}

int64_t Deployment::cache_capacity() const {
  int64_t bytes = 0;
  for (const Seat& seat : seats_)
    bytes += std::transform_reduce(seat.page_bytes.begin(), seat.page_bytes.end(), limits_.pages.begin(),
                                   int64_t{0});
  return bytes;
}

std::string Deployment::describe() const {
  if (seats_.size() == 1 && cluster_ == nullptr) return seats_[0].device->describe(program_);
  std::string text;
  for (const Seat& seat : seats_) {
    text += fmt::format("{}{} on {}", text.empty() ? "" : "; ",
                        seat.layers.count() > 0 ? seat.layers.describe() : "the experts",
                        seat.device->describe(*seat.stages[0].program));
  }
  return text;
}

std::optional<std::string> Deployment::refusal() const {
  for (const Seat& seat : seats_) {
    if (const std::optional<std::string> reason = seat.plan.refusal())
      return label(seat) + *reason +
             (seat.on_host ? "" : "; add cpu to the devices, or give this one fewer layers");
  }
  return std::nullopt;
}

std::unique_ptr<Executable> Deployment::compile(FileWatch& watch) const {
  std::map<int64_t, std::pair<const Seat*, const Stage*>> in_order;
  for (const Seat& seat : seats_) {
    for (const Stage& stage : seat.stages) in_order[stage.first_node] = {&seat, &stage};
  }
  const Limits limits = limits_of_a_run();
  const auto compile_stage = [&](const Seat& seat, const Stage& stage) {
    return std::make_unique<Watched>(seat.compile(stage, limits), watch);
  };
  if (in_order.size() == 1 && cluster_ == nullptr) return compile_stage(seats_[0], seats_[0].stages[0]);
  auto chain = std::make_unique<Chain>(program_);
  for (const auto& [seat, stage] : std::views::values(in_order))
    chain->add(*stage, compile_stage(*seat, *stage));
  if (cluster_ == nullptr) return chain;
  gather(cluster_, 0);  // so that rank 0 is ready only when all are
  return std::make_unique<Pipeline>(*cluster_, program_, std::move(chain), limits.rows,
                                    seats_[0].on_host ? 16 : 128);
}

}  // namespace telquel

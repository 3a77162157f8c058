#include "backends/cpu/cpu_device.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "backends/cpu/attention_task.h"
#include "backends/cpu/expert_tasks.h"
#include "backends/cpu/linear_task.h"
#include "backends/cpu/recurrent_tasks.h"
#include "backends/cpu/select_task.h"
#include "backends/cpu/shared_attention_task.h"
#include "base/numbers.h"
#include "base/os/huge_pages.h"
#include "base/os/machine.h"
#include "program/cost.h"
#include "program/op_traits.h"
#include "program/passes.h"

namespace telquel::cpu {
namespace {

DType cache_type(const Program& program, const CpuOptions& options) {
  return kv_cache_type(options.whole != nullptr ? *options.whole : program, options.allow_16_bit);
}

KernelTable allowed_kernels(const CpuOptions& options) {
  KernelTable kernels = *options.kernels;
  if (!options.allow_int8) kernels.int8_product = nullptr;
  return kernels;
}

// The byte offsets of an executable's buffers in the device's scratch memory, each aligned to a huge page.
// The per-thread workspaces come first. Attention's partial results come last, as most of their space is
// never touched.
struct ScratchOffsets {
  std::vector<int64_t> angles;  // for each RoPE table
  int64_t values = 0;
  int64_t packed = 0;
  int64_t partials = 0;
  int64_t end = 0;
};

ScratchOffsets lay_out_scratch(const Step& step, const BufferSizes& sizes) {
  ScratchOffsets offsets;
  const auto append = [&](int64_t bytes) {
    return std::exchange(offsets.end, offsets.end + round_up(bytes, kHugePageBytes));
  };
  append(step.threads * sizes.workspace);
  for (const Rotary& rotary : step.program.rotaries)
    offsets.angles.push_back(append(4 * kAnglesPerPair * step.limits.rows * std::ssize(rotary.frequencies)));
  offsets.values = append(sizes.values);
  offsets.packed = append(sizes.packed);
  offsets.partials = append(std::max(sizes.partials, sizes.results));
  return offsets;
}

// The constructor only plans. load() reads the weights and reserves the memory.
class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Program& program, Limits limits, const CpuOptions& options)
      : limits_(std::move(limits)),
        groups_(fuse(program)),
        plan_(plan_scratch(program, groups_, limits_)),
        layout_(program, cache_type(program, options)),
        kernels_(allowed_kernels(options)),
        step_{program, kernels_, limits_, plan_, layout_, options.threads} {
    sizes_.values = 4 * plan_.floats;
    for (int32_t i = 0; i < std::ssize(program.rotaries); ++i)
      chain(Rows::kTokens, 0).add(angle_action(step_, i));
    const int64_t needed = nodes_needed_without_outputs(program);
    for (const FusedGroup& group : groups_) {
      add_tasks(group);
      if (group.first_node < needed) tasks_without_outputs_ = order_.size();
    }
    sizes_.workspace = round_up(sizes_.workspace, 4096);
  }

  int64_t scratch_bytes() const {
    return sizes_.values + sizes_.packed + sizes_.results + step_.threads * sizes_.workspace;
  }

  // Replaces `scratch` if it is too small, and starts `reader` if experts are paged.
  void load(ThreadPool& pool, Mapping& scratch, std::optional<ReadAhead>& reader) {
    pool_ = &pool;
    scratch_ = &scratch;
    const ProgramCost cost = cost_of(step_.program);
    WeightStore& weights = weights_.emplace(pool);
    Residency dense =
        cost.weight_bytes < memory_limit() / 10 * 9 ? Residency::kPreloaded : Residency::kOnDemand;
    if (limits_.expert_bytes) {
      if (!reader) reader.emplace();
      pager_.emplace(*reader, *limits_.expert_bytes, cost.expert_bytes);
      dense = Residency::kPinned;
    }
    for (LinearTask* task : linear_tasks_) task->load(weights, dense);
    for (ExpertTasks& tasks : expert_tasks_) tasks.load(weights, pager_ ? &*pager_ : nullptr);
    for (RecurrentConvTask& task : conv_tasks_) task.load();

    // Weights that are too large for the CPU's caches would only flush them, so they are prefetched
    // non-temporally, bypassing L2 and L3. The gain has been measured only on AMD processors.
    constexpr int64_t kMostCachePerThread = 48 << 20;
    step_.spare_caches = cpu_features().zen && cost.bytes_per_token > step_.threads * kMostCachePerThread;
    step_.paged_caches = &paged_caches_.emplace(layout_, limits_);
    offsets_ = lay_out_scratch(step_, sizes_);
    if (scratch.size() < offsets_.end) {
      scratch = Mapping::anonymous(offsets_.end);
      scratch.prefer_huge_pages();
    }
  }

  void run(const Batch& batch) override {
    for (const PageCopy& copy : batch.page_copies) step_.paged_caches->copy(copy);
    find_buffers();
    step_.batch = &batch;
    ++step_.number;
    tasks_run_ = batch.output_rows.empty() ? tasks_without_outputs_ : order_.size();
    pool_->run(std::span(order_).first(tasks_run_));
  }

  std::span<const float> read(ValueId value, int64_t row) const override {
    return {step_.row(value, row), static_cast<size_t>(step_.program.values[value].width)};
  }

  std::vector<double> node_seconds() const override {
    std::vector<double> seconds(step_.program.nodes.size());
    for (size_t i = 0; i < tasks_run_; ++i) seconds[charged_nodes_[i]] += order_[i]->seconds;
    return seconds;
  }

  std::vector<PageMemory*> page_memories() override { return {&*paged_caches_}; }

 private:
  // Called in every run, because loading a later executable may have moved the scratch.
  void find_buffers() {
    std::byte* start = scratch_->data();
    const auto floats = [&](int64_t offset) { return reinterpret_cast<float*>(start + offset); };
    step_.workspaces = {start, sizes_.workspace};
    step_.angles.resize(offsets_.angles.size());
    std::ranges::transform(offsets_.angles, step_.angles.begin(), floats);
    step_.values = floats(offsets_.values);
    step_.packed = start + offsets_.packed;
    step_.partials = floats(offsets_.partials);
  }

  void schedule(Task& task, int64_t node) {
    order_.push_back(&task);
    charged_nodes_.push_back(node);
    open_chain_ = nullptr;
  }

  // Returns the RowTask that the next row-wise op should join: the last task if it is an open RowTask over
  // the same rows, or else a new one.
  RowTask& chain(Rows rows, int64_t node) {
    if (open_chain_ == nullptr || open_chain_->rows() != rows) {
      auto task = std::make_unique<RowTask>(step_, rows);
      schedule(*task, node);
      open_chain_ = task.get();
      tasks_.push_back(std::move(task));
    }
    charged_nodes_.back() = node;
    return *open_chain_;
  }

  void add_tasks(const FusedGroup& group) {
    // The task of a group's first Linear computes the whole group.
    const int64_t end = group.kind == FusedGroup::kProjections ? group.first_node + 1 : group.end_node;
    for (int64_t node = group.first_node; node < end; ++node) {
      const auto add = [&]<class Kind>(const Kind& op) {
        if constexpr (HasOwnTask<Kind>) {
          add_task(op, group, node);
        } else {
          add_row_action(group, node);
        }
      };
      std::visit(add, step_.program.nodes[node].op);
    }
  }

  void add_row_action(const FusedGroup& group, int64_t node) {
    // Scratch memory is reused from one fused group to the next, so two groups must not share a RowTask.
    if (node > 0 && node == group.first_node) open_chain_ = nullptr;
    chain(group.rows, group.end_node - 1).add(row_action(step_, step_.program.nodes[node]));
  }

  void add_task(const Linear& /*op*/, const FusedGroup& group, int64_t node) {
    auto task = std::make_unique<LinearTask>(step_, group, sizes_);
    chain(group.rows, node).add(task->pack_action());
    schedule(*task, node);
    if (!linear_tasks_.empty()) linear_tasks_.back()->set_successor(*task);
    linear_tasks_.push_back(task.get());
    tasks_.push_back(std::move(task));
  }

  void add_task(const Experts& /*op*/, const FusedGroup& /*group*/, int64_t node) {
    for (Task* task : expert_tasks_.emplace_back(step_, step_.program.nodes[node], sizes_).tasks())
      schedule(*task, node);
  }

  void add_task(const Attend& op, const FusedGroup& /*group*/, int64_t node) {
    if (op.block > 0)
      return add_split_task(make_shared_attention_task(step_, step_.program.nodes[node], sizes_), node);
    auto task = std::make_unique<AttentionTask>(step_, step_.program.nodes[node], sizes_);
    schedule(*task, node);
    schedule(task->merger(), node);
    tasks_.push_back(std::move(task));
  }

  void add_task(const AttendShared& /*op*/, const FusedGroup& /*group*/, int64_t node) {
    add_split_task(make_shared_attention_task(step_, step_.program.nodes[node], sizes_), node);
  }

  void add_task(const SelectKeys& /*op*/, const FusedGroup& /*group*/, int64_t node) {
    add_split_task(make_select_task(step_, step_.program.nodes[node], sizes_), node);
  }

  void add_task(const RecurrentConv& /*op*/, const FusedGroup& /*group*/, int64_t node) {
    schedule(conv_tasks_.emplace_back(step_, step_.program.nodes[node]), node);
  }

  void add_task(const DeltaRule& /*op*/, const FusedGroup& group, int64_t node) {
    auto task = std::make_unique<DeltaRuleTask>(step_, step_.program.nodes[node], sizes_);
    chain(group.rows, node).add(task->input_action());
    schedule(*task, node);
    tasks_.push_back(std::move(task));
  }

  void add_split_task(std::unique_ptr<SplitTask> task, int64_t node) {
    schedule(*task, node);
    schedule(task->joiner(), node);
    tasks_.push_back(std::move(task));
  }

  Limits limits_;
  std::vector<FusedGroup> groups_;
  ScratchPlan plan_;
  PageLayout layout_;
  KernelTable kernels_;
  Step step_;
  BufferSizes sizes_;

  std::vector<std::unique_ptr<Task>> tasks_;
  std::vector<LinearTask*> linear_tasks_;
  std::deque<ExpertTasks> expert_tasks_;
  std::deque<RecurrentConvTask> conv_tasks_;
  std::vector<Task*> order_;
  std::vector<int64_t> charged_nodes_;  // for each task in order_, the node that its time is charged to
  size_t tasks_without_outputs_ = 0;    // how many leading tasks of order_ a batch with no logits needs
  size_t tasks_run_ = 0;                // how many tasks the last batch ran
  RowTask* open_chain_ = nullptr;

  ThreadPool* pool_ = nullptr;
  const Mapping* scratch_ = nullptr;
  ScratchOffsets offsets_;
  std::optional<WeightStore> weights_;
  std::optional<ExpertPager> pager_;
  std::optional<PagedCaches> paged_caches_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const CpuOptions& options) : options_(options) {}

  std::string describe(const Program& program) const override {
    const bool narrow = cache_type(program, options_) == DType::kBf16;
    std::set<std::string> products;
    for (const Node& node : program.nodes) {
      for (const Matrix* matrix : traits(node.op).matrices) {
        const KernelChoice choice = choose_kernel(allowed_kernels(options_), *matrix, narrow);
        products.insert(fmt::format(
            "{} weights x {} inputs{}", matrix->format, choice.kernel->arithmetic,
            choice.decodes_first && !matrix->is_in_blocks() ? " (slowly: their groups are irregular)" : ""));
      }
    }
    return fmt::format("cpu: {} kernels, {} {}, {}, {} cache", options_.kernels->name, options_.threads,
                       options_.threads == 1 ? "thread" : "threads", fmt::join(products, ", "),
                       kv_cache_name(program, cache_type(program, options_)));
  }

  std::string identity() const override {
    return fmt::format("{} on {}", options_.kernels->name, cpu_name());
  }

  int64_t page_bytes(const Program& program, int32_t pool) const override {
    return PageLayout(program, cache_type(program, options_)).page_bytes[pool];
  }

  int64_t scratch_bytes(const Program& program, const Limits& limits) const override {
    return CpuExecutable(program, limits, options_).scratch_bytes();
  }

  bool copies(const Matrix& matrix) const override { return !reads_in_place(matrix); }

  std::unique_ptr<Executable> compile(const Program& program, const Limits& limits) override {
    auto executable = std::make_unique<CpuExecutable>(program, limits, options_);
    if (!pool_) pool_.emplace(options_.threads, options_.placement);
    executable->load(*pool_, scratch_, reader_);
    return executable;
  }

 private:
  CpuOptions options_;
  // The device's executables share these, so only one executable may run at a time.
  std::optional<ThreadPool> pool_;
  Mapping scratch_;
  std::optional<ReadAhead> reader_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const CpuOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace telquel::cpu

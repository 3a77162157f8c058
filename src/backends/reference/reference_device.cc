#include "backends/reference/reference_device.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/reference/evaluator.h"
#include "base/stopwatch.h"
#include "program/cache_layout.h"

namespace telquel {
namespace {

class ReferenceExecutable final : public Executable, PageMemory {
 public:
  explicit ReferenceExecutable(const Program& program)
      : program_(program),
        caches_(lay_out_caches(program, DType::kF32)),
        state_{program},
        last_reader_(program.values.size()),
        seconds_(program.nodes.size()) {
    state_.values.resize(program.values.size());
    state_.pages.resize(program.caches.size());
    for (const Node& node : program.nodes) {
      for (const ValueId input : node.inputs) last_reader_[input] = &node;
    }
  }

  void run(const Batch& batch) override {
    state_.batch = &batch;
    for (const PageCopy& copy : batch.page_copies) {
      for (size_t cache = 0; cache < state_.pages.size(); ++cache) {
        if (program_.caches[cache].pool == copy.pool)
          state_.pages[cache][copy.to] = state_.pages[cache][copy.from];
      }
    }
    Stopwatch clock;
    for (size_t i = 0; i < program_.nodes.size(); ++i) {
      const Node& node = program_.nodes[i];
      state_.node = &node;
      reference::Table output = std::visit([this](const auto& op) { return state_.compute(op); }, node.op);
      if (node.output != kNoValue) state_.values[node.output] = std::move(output);
      for (const ValueId value : node.inputs) {
        if (last_reader_[value] == &node && !program_.values[value].kept) state_.values[value].clear();
      }
      seconds_[i] = clock.lap();
    }
  }

  std::span<const float> read(ValueId value, int64_t row) const override { return state_.values[value][row]; }
  std::vector<double> node_seconds() const override { return seconds_; }
  std::vector<PageMemory*> page_memories() override { return {this}; }

 private:
  // An exported page is [cache][row][width] floats, even for an int8 cache, whose rows are held dequantised.
  int64_t page_bytes(int32_t pool) const override {
    int64_t bytes = 0;
    for (const CacheLayout& cache : caches_)
      bytes += cache.pool == pool ? 4 * cache.page_rows() * cache.heads * cache.head_dim : 0;
    return bytes;
  }
  void export_page(int32_t pool, PageId page, std::span<std::byte> bytes) override {
    auto out = bytes.begin();
    for (const std::span<std::byte> row : rows_of(pool, page)) out = std::ranges::copy(row, out).out;
  }
  void import_page(int32_t pool, PageId page, std::span<const std::byte> bytes) override {
    for (const std::span<std::byte> row : rows_of(pool, page)) {
      std::ranges::copy(bytes.first(row.size()), row.begin());
      bytes = bytes.subspan(row.size());
    }
  }

  // Returns a page's rows in all caches of the pool. Rows that have never been written are created as zeros.
  std::vector<std::span<std::byte>> rows_of(int32_t pool, PageId page) {
    std::vector<std::span<std::byte>> rows;
    for (const CacheLayout& cache : caches_) {
      if (cache.pool != pool) continue;
      reference::Table& table = state_.pages[cache.id][page];
      table.resize(cache.page_rows());
      for (reference::Row& row : table) {
        row.resize(cache.heads * cache.head_dim);
        rows.push_back(std::as_writable_bytes(std::span(row)));
      }
    }
    return rows;
  }

  const Program& program_;
  std::vector<CacheLayout> caches_;
  reference::Evaluator state_;
  std::vector<const Node*> last_reader_;
  std::vector<double> seconds_;
};

class ReferenceDevice final : public Device {
 public:
  std::string describe(const Program& program) const override {
    const std::string_view cache = kv_cache_name(program, DType::kF32);
    return fmt::format("reference: scalar, one thread, f32 values and {}cache",
                       cache == "f32" ? "" : "int8 ");
  }

  std::string identity() const override { return "reference"; }

  int64_t page_bytes(const Program& program, int32_t pool) const override {
    int64_t bytes = 0;
    for (const CacheLayout& cache : lay_out_caches(program, DType::kF32))
      bytes += cache.pool == pool ? cache.page_rows() * cache.row_bytes() : 0;
    return bytes;
  }

  // An estimate: four values of the largest size, for an op's inputs, its output and the residual stream.
  int64_t scratch_bytes(const Program& program, const Limits& limits) const override {
    int64_t largest = 0;
    for (const ValueInfo& value : program.values) {
      largest = std::max(largest, value.width * (value.rows == Rows::kTokens ? limits.rows : limits.outputs));
    }
    return 4 * largest * 4;
  }

  bool copies(const Matrix& /*matrix*/) const override { return false; }

  std::unique_ptr<Executable> compile(const Program& program, const Limits& /*limits*/) override {
    return std::make_unique<ReferenceExecutable>(program);
  }
};

}  // namespace

std::unique_ptr<Device> make_reference_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace telquel

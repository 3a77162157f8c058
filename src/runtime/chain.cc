#include "runtime/chain.h"

namespace telquel {

void append_rows(const Executable& executable, const Batch& batch, const Program& program, ValueId value,
                 std::vector<float>& rows) {
  const int64_t count =
      program.values[value].rows == Rows::kTokens ? batch.rows() : std::ssize(batch.output_rows);
  for (int64_t i = 0; i < count; ++i) {
    const std::span<const float> row = executable.read(value, i);
    rows.insert(rows.end(), row.begin(), row.end());
  }
}

void Chain::add(const Stage& stage, std::unique_ptr<Executable> executable) {
  for (int64_t i = stage.first_node; i < stage.end_node; ++i) {
    if (const ValueId value = whole_.nodes[i].output; value != kNoValue)
      link_of_value_[value] = links_.size();
  }
  links_.push_back({&stage, std::move(executable)});
}

void Chain::pass(const Batch& batch, Boundary& boundary) {
  fed_ = batch;
  for (const auto& [stage, executable] : links_) {
    fed_.inputs.resize(stage->first_slot);
    for (size_t i = 0; i < stage->imports.size(); ++i) fed_.inputs.emplace_back(boundary[i]);
    executable->run(fed_);
    boundary.resize(stage->exports.size());
    for (size_t i = 0; i < boundary.size(); ++i) {
      boundary[i].clear();
      append_rows(*executable, batch, whole_, stage->exports[i], boundary[i]);
    }
  }
}

std::vector<double> Chain::node_seconds() const {
  std::vector<double> seconds(whole_.nodes.size());
  for (const auto& [stage, executable] : links_) {
    const std::vector<double> own = executable->node_seconds();
    for (int64_t i = 0; i < std::ssize(own); ++i)
      seconds[stage->first_node + std::max<int64_t>(0, i - std::ssize(stage->imports))] += own[i];
  }
  return seconds;
}

}  // namespace telquel

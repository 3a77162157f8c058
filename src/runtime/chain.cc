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
  links_.push_back({&stage, std::move(executable)});
}

void Chain::pass(const Batch& batch, Boundary& boundary) {
  fed_ = batch;
  for (const Link& link : links_) {
    const auto& [stage, executable] = link;
    fed_.inputs.resize(stage->first_slot);
    for (size_t i = 0; i < stage->imports.size(); ++i) fed_.inputs.emplace_back(boundary[i]);
    executable->run(fed_);
    boundary.resize(stage->exports.size());
    for (size_t i = 0; i < boundary.size(); ++i) {
      boundary[i].clear();
      append_rows(*executable, batch, whole_, stage->exports[i], boundary[i]);
    }
    if (&link != &links_.back()) save_kept_values(link, batch);
  }
}

void Chain::save_kept_values(const Link& link, const Batch& batch) {
  for (int64_t i = link.stage->first_node; i < link.stage->end_node; ++i) {
    const ValueId value = whole_.nodes[i].output;
    if (value == kNoValue || !whole_.values[value].kept) continue;
    std::vector<float>& rows = saved_[value];
    rows.clear();
    append_rows(*link.executable, batch, whole_, value, rows);
  }
}

std::span<const float> Chain::read(ValueId value, int64_t row) const {
  const auto saved = saved_.find(value);
  if (saved == saved_.end()) return links_.back().executable->read(value, row);
  const int64_t width = whole_.values[value].width;
  return std::span(saved->second).subspan(row * width, width);
}

std::vector<double> Chain::node_seconds() const {
  std::vector<double> seconds(whole_.nodes.size());
  for (const auto& [stage, executable] : links_) {
    const std::vector<double> own = executable->node_seconds();
    // A stage begins with the nodes that cut_stage() added. Their time is charged to its first original node.
    const int64_t added = std::ssize(own) - (stage->end_node - stage->first_node);
    for (int64_t i = 0; i < std::ssize(own); ++i)
      seconds[stage->first_node + std::max<int64_t>(0, i - added)] += own[i];
  }
  return seconds;
}

std::vector<PageMemory*> Chain::page_memories() {
  std::vector<PageMemory*> memories;
  for (const Link& link : links_) {
    for (PageMemory* memory : link.executable->page_memories()) memories.push_back(memory);
  }
  return memories;
}

}  // namespace telquel

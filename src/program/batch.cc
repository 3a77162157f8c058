#include "program/batch.h"

namespace telquel {

void Batch::add_sequence(std::span<const TokenId> run, int64_t first_position, int64_t outputs,
                         std::span<const std::vector<PageId>> tables, std::span<const StateStep> steps) {
  for (int64_t i = 0; i < std::ssize(run); ++i) {
    if (i >= std::ssize(run) - outputs) output_rows.push_back(static_cast<int32_t>(rows()));
    tokens.push_back(run[i]);
    positions.push_back(static_cast<int32_t>(first_position + i));
    sequence_of_row.push_back(static_cast<int32_t>(page_tables.size()));
  }
  page_tables.push_back(tables);
  states.insert(states.end(), steps.begin(), steps.end());
}

void Batch::clear() {
  tokens.clear();
  positions.clear();
  sequence_of_row.clear();
  states.clear();
  output_rows.clear();
  page_tables.clear();
  page_copies.clear();
  inputs.clear();
}

}  // namespace telquel

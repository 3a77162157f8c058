#pragma once

#include <map>
#include <vector>

#include "program/batch.h"
#include "program/program.h"

namespace telquel::reference {

using Row = std::vector<float>;
using Table = std::vector<Row>;  // the rows of an activation, or of a page of a cache

double dot(const float* a, const float* b, int64_t count);

double activate(Activation function, double x);

// Each expert's score, before any bias.
std::vector<double> score(Route::Scoring scoring, const Row& logits);

// Returns the indices of the `count` highest scores, best first. Ties go to the lower index, and NaN ranks
// last.
std::vector<int64_t> best_of(std::vector<double> scores, int64_t count);

// The definition of each op, as plain loops that sum in double. An op without a compute() fails to compile.
struct Evaluator {
  const Program& program;
  std::vector<Table> values;
  std::vector<std::map<PageId, Table>> pages;  // indexed by CacheId
  const Batch* batch = nullptr;
  const Node* node = nullptr;

  const Table& input(int index) const { return values[node->inputs[index]]; }
  int64_t width() const { return program.values[node->output].width; }
  Row& cache_row(CacheId cache, int64_t row, int64_t index);
  // Returns the state that batch row `row` updates, after copying it to the page where the result belongs.
  Row& recurrent_state(CacheId cache, int64_t row);

  // Builds the node's output by calling element(row, column) for each element.
  template <class Element>
  Table tabulate(const Element& element) const {
    Table out(input(0).size(), Row(width()));
    for (size_t r = 0; r < out.size(); ++r) {
      for (size_t c = 0; c < out[r].size(); ++c) out[r][c] = static_cast<float>(element(r, c));
    }
    return out;
  }

  // Defined in row_ops.cc.
  Table compute(const Embed& op) const;
  Table compute(const EmbedNgrams& op) const;
  Table compute(const NgramGate& op) const;
  Table compute(const Input& op) const;
  Table compute(const Norm& op) const;
  Table compute(const Linear& op) const;
  Table compute(const Columns& op) const;
  Table compute(const Concatenate& op) const;
  Table compute(const RoundToFp8& op) const;
  Table compute(const RoundToFp4& op) const;
  Table compute(const Hadamard& op) const;
  Table compute(const Activate& op) const;
  Table compute(const Glu& op) const;
  Table compute(const Add& op) const;
  Table compute(const Scale& op) const;
  Table compute(const Rope& op) const;
  Table compute(const Route& op) const;
  Table compute(const Experts& op) const;
  Table compute(const TakeOutputs& op) const;

  // Defined in cache_ops.cc.
  Table compute(const Append& op);
  Table compute(const Conv& op);
  Table compute(const RecurrentConv& op);
  Table compute(const DeltaRule& op);
  Table compute(const Attend& op);
  Table compute(const AttendShared& op);
  Table compute(const Compress& op);
  Table compute(const SelectKeys& op);

  // Defined in hyper_connection_ops.cc.
  Table compute(const Repeat& op) const;
  Table compute(const HyperConnectionWeights& op) const;
  Table compute(const HyperConnectionRead& op) const;
  Table compute(const HyperConnectionWrite& op) const;
};

}  // namespace telquel::reference

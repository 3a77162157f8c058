#pragma once

#include <map>

#include "program/cost.h"
#include "runtime/chain.h"
#include "runtime/cluster/cluster.h"

namespace telquel {

// The best number of chunks (micro-batches) for a step of `rows`, each of at most `most_rows`. More chunks
// keep more ranks busy at once, but each one reads the weights again. `free_rows` is how many rows a device
// can multiply in the time that it takes to read the weights.
int64_t count_chunks(int64_t rows, int64_t most_rows, int ranks, const ProgramCost& cost, int64_t free_rows);

// Pipeline parallelism: a program whose stages lie on the ranks of a cluster, in order. Rank 0 cuts a step
// into chunks, and each rank hands one on and starts on the next. At the end of the step, every rank sends
// its kept values to rank 0.
class Pipeline final : public Executable {
 public:
  Pipeline(Cluster& cluster, const Program& whole, std::unique_ptr<Chain> chain, int64_t most_rows,
           int64_t free_rows);

  // Only rank 0 calls run(), read() and node_seconds().
  void run(const Batch& batch) override;
  std::span<const float> read(ValueId value, int64_t row) const override;
  std::vector<double> node_seconds() const override { return seconds_; }
  // This rank's alone, so they hold only a part of each page.
  std::vector<PageMemory*> page_memories() override { return chain_->page_memories(); }

  // The main loop of every rank but 0: receives chunks, runs them and sends them on, until the cluster
  // throws.
  [[noreturn]] void follow();

 private:
  struct Position {
    bool is_first;
    bool is_last;
  };

  void take_rows(const Batch& step, int64_t first, int64_t end);
  void compute_and_hand_on(Position position);

  Cluster& cluster_;
  const Program& whole_;
  std::unique_ptr<Chain> chain_;
  ProgramCost cost_;
  int64_t most_rows_;
  int64_t free_rows_;

  Batch chunk_;
  Boundary boundary_;
  std::vector<ValueId> kept_;  // the readable outputs (logits and taps) that this rank computes
  // Outputs and node times, accumulated over the chunks of the current step.
  std::map<ValueId, std::vector<float>> results_;
  std::vector<double> seconds_;
};

}  // namespace telquel

#pragma once

#include <memory>

#include "cli/command.h"
#include "runtime/cluster/cluster.h"

namespace telquel::cli {

// What a wait on any other rank throws once rank 0 has finished.
struct JobEnded {};

// This process, as one rank of several that a launcher such as mpirun or srun started.
class RankProcess : public Cluster {
 public:
  // With a status of 0, rank 0 lets the others go, and each leaves in order. Any other ends them all at once.
  virtual void finish(int status) = 0;
};

// Null unless a launcher started several processes. Throws if it did, and this build has no MPI.
std::unique_ptr<RankProcess> join_job();

// Rank 0 runs the command. The others load their layers, and compute them until it has finished.
int run_as_rank(Command& command, RankProcess& job);

// mpi_job.cc. A rank that is silent for `patience` seconds ends the job.
std::unique_ptr<RankProcess> join_mpi_job(int64_t patience);

}  // namespace telquel::cli

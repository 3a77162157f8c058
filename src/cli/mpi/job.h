#pragma once

#include <memory>

#include "cli/command.h"
#include "runtime/cluster/cluster.h"

namespace telquel::cli {

// Thrown on every rank but 0, from a wait for a message, once rank 0 has finished.
struct JobEnded {};

// This process, as one rank of several that a launcher such as mpirun or srun started.
class RankProcess : public Cluster {
 public:
  // With a status of 0, rank 0 tells the other ranks to stop, and all exit normally. Any other status aborts
  // the whole job.
  virtual void finish(int status) = 0;
};

// Joins the MPI job, or returns null if this process was not launched as one of several ranks. Throws if
// there are several ranks but this build has no MPI.
std::unique_ptr<RankProcess> join_job();

// Rank 0 runs the command. The other ranks load their layers of the model, and run them on request until the
// command has finished.
int run_as_rank(Command& command, RankProcess& job);

// Defined in mpi_job.cc, which is built only with MPI. The job is aborted if a rank sends no heartbeat for
// `patience` seconds.
std::unique_ptr<RankProcess> join_mpi_job(int64_t patience);

}  // namespace telquel::cli

#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/cluster/packet.h"

namespace telquel {

// The processes of one job, which each run a range of a model's layers. Rank 0 leads.
class Cluster {
 public:
  virtual ~Cluster() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual int ranks_on_this_machine() const = 0;

  // send() and receive() block without spinning. Messages between two ranks keep their order.
  virtual void send(int to, std::string_view message) = 0;
  virtual std::string receive(int from) = 0;
};

// An all-gather: every rank calls it, and gets every rank's value. A null cluster means a single process.
template <class T>
std::vector<T> gather(Cluster* cluster, const T& own) {
  std::vector<T> all{own};
  if (cluster == nullptr) return all;
  if (cluster->rank() > 0) {
    cluster->send(0, pack(own));
    unpack(cluster->receive(0), all);
    return all;
  }
  for (int rank = 1; rank < cluster->size(); ++rank) unpack(cluster->receive(rank), all.emplace_back());
  const std::string message = pack(all);
  for (int rank = 1; rank < cluster->size(); ++rank) cluster->send(rank, message);
  return all;
}

// An all-reduce: every rank calls it, and gets the element-wise minimum of all ranks' numbers.
inline std::vector<int64_t> least_of(Cluster* cluster, std::vector<int64_t> numbers) {
  for (const std::vector<int64_t>& theirs : gather(cluster, numbers)) {
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = std::min(numbers[i], theirs.at(i));
  }
  return numbers;
}

}  // namespace telquel

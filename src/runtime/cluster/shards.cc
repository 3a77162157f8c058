#include "runtime/cluster/shards.h"

#include <map>

#include "base/numbers.h"
#include "checkpoint/discovery.h"
#include "formats/safetensors.h"
#include "program/op_traits.h"

namespace telquel {
namespace {

using Header = RemoteWeights::Header;

// Returns the prefix that all tensor names of a quantised matrix share, given the name of its codes tensor.
std::string_view module_of(std::string_view codes) {
  return codes.substr(0, codes.rfind(codes.ends_with("_blocks") ? '_' : '.') + 1);
}

Header read_header(const Path& path) {
  const Mapping file = Mapping::of_file(path);
  read_safetensors({file.data(), static_cast<size_t>(file.size())}, path);  // validates the header's length
  return {file.size(),
          {reinterpret_cast<const char*>(file.data()), 8 + load_unaligned<uint64_t>(file.data())}};
}

}  // namespace

std::set<std::string> borrow_headers(Cluster& cluster, ModelLocation& location) {
  std::map<std::string, Header>& known = location.remote.headers;
  Path weights = location.remote.entry.empty() ? location.path : location.path / location.remote.entry;
  if (is_folder(weights)) weights = find_weights(weights);
  const Path folder = weights.parent_path();
  std::vector<std::string> held;
  std::vector<std::string> lacking;
  if (weights.string().ends_with(".safetensors.index.json")) {
    for (const auto& [name, tensors] : read_shard_index(weights))
      (known.contains(name) || is_file(folder / name) ? held : lacking).push_back(name);
  }
  std::set<std::string> wanted;
  for (const std::vector<std::string>& theirs : gather(&cluster, lacking))
    wanted.insert(theirs.begin(), theirs.end());
  std::vector<std::pair<std::string, Header>> offered;
  for (const std::string& name : held) {
    if (wanted.contains(name))
      offered.emplace_back(name, known.contains(name) ? known[name] : read_header(folder / name));
  }
  for (auto& theirs : gather(&cluster, offered)) {
    for (auto& [name, header] : theirs) {
      if (std::ranges::count(lacking, name) > 0) known[name] = std::move(header);
    }
  }
  for (const std::string& name : lacking) {
    if (!known.contains(name))
      fail(ErrorCode::kNotFound, "no rank has {}, which {} lists", quote(name), weights.string());
  }
  return {lacking.begin(), lacking.end()};
}

std::set<std::string> shards_of(const Checkpoint& checkpoint, std::span<const Node> nodes) {
  if (!is_shard_index(checkpoint.path())) {  // With no index to say which shard holds what, all are needed.
    std::set<std::string> all;
    for (const Path& shard : checkpoint.unindexed_files()) all.insert(shard.filename().string());
    return all;
  }
  std::map<const std::byte*, const Checkpoint::Entries::value_type*> by_address;
  for (const auto& item : checkpoint.entries()) {
    if (!item.second.tensor.bytes.empty()) by_address[item.second.tensor.bytes.data()] = &item;
  }
  std::set<std::string_view> tensors;  // under their names in the files
  for (const Node& node : nodes) {
    const OpTraits op = traits(node.op);
    std::vector<const Matrix*> matrices = op.weights();
    matrices.insert(matrices.end(), op.mapped_tables.begin(), op.mapped_tables.end());
    for (const Matrix* matrix : matrices) {
      const auto& [name, entry] = *std::prev(by_address.upper_bound(matrix->codes.data))->second;
      tensors.insert(entry.tensor.name);
      if (!matrix->scales && matrix->code_bits() > 8) continue;
      // A quantised matrix also needs the other tensors of its module, such as scales and zero points. They
      // are found by name, since some were consumed while the program was built.
      for (const auto& [other_name, other] : checkpoint.starting_with(module_of(name))) {
        if (other.use == Checkpoint::Use::kTaken) tensors.insert(other.tensor.name);
      }
    }
  }
  const auto index = read_shard_index(checkpoint.path());
  std::set<std::string> shards;
  size_t found = 0;
  for (const auto& [shard, listed] : index) {
    const size_t own =
        std::ranges::count_if(listed, [&](const std::string& name) { return tensors.contains(name); });
    if (own > 0) shards.insert(shard);
    found += own;
  }
  // A tensor that the index does not list could be in any shard, so all are needed.
  if (found != tensors.size())
    std::ranges::copy(std::views::keys(index), std::inserter(shards, shards.end()));
  return shards;
}

}  // namespace telquel

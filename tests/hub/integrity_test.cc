#include "hub/integrity.h"

#include <fmt/format.h>

#include "support/support.h"

namespace telquel::hub {
namespace {

using Names = std::vector<std::string>;

// A snapshot as Python lays it out. The hashes are those of `git hash-object` and `sha256sum`.
class CachedFiles : public ::testing::Test {
 protected:
  static constexpr const char* kConfigHash = "9e26dfeeb6e641a33dae4961196235bdb965b21b";
  static constexpr const char* kWeightsHash =
      "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

  CachedFiles() {
    std::filesystem::create_directories(snapshot_);
    add("config.json", kConfigHash, "{}");
    add("model.safetensors", kWeightsHash, "abc");
    add("pytorch_model.bin", std::string(64, 'b'), "damaged, but not in use");
  }

  void add(const std::string& name, const std::string& hash, std::string_view bytes) const {
    cache_.write(home_ / "blobs" / hash, bytes);
    std::filesystem::create_symlink("../../blobs/" + hash, snapshot_ / name);
  }

  void write_listing() const {
    cache_.write(home_ / "trees" / (commit_ + ".json"), fmt::format(R"({{"format_version": 1, "files": {{
                   "config.json": {{"size": 2, "blob_id": "{0}"}},
                   "model.safetensors": {{"size": 3, "blob_id": "{0}", "lfs_sha256": "{1}"}}}}}})",
                                                                    kConfigHash, kWeightsHash));
  }

  static Names differing(const Path& model) {
    const Integrity result = check_cached_files(model).value();
    Names names;
    for (const Integrity::Difference& difference : result.differing) names.push_back(difference.name);
    return names;
  }

  const testing::TempFolder cache_{};
  const std::string commit_ = std::string(40, 'a');
  const Path home_ = cache_.path() / "models--acme--tiny";
  const Path snapshot_ = home_ / "snapshots" / commit_;
};

TEST_F(CachedFiles, AreHeldToTheNamesOfTheirBlobs) {
  EXPECT_EQ(check_cached_files(snapshot_).value().intact, Names({"config.json", "model.safetensors"}));
  const Path blob = cache_.write(home_ / "blobs" / kWeightsHash, "abd");
  const Integrity result = check_cached_files(snapshot_ / "model.safetensors").value();
  ASSERT_EQ(result.differing.size(), 1);
  EXPECT_TRUE(result.differing[0].is_weights);
  for (const std::string& word : {"acme/tiny@" + commit_, "delete " + blob.string()})
    EXPECT_NE(result.differing[0].message.find(word), std::string::npos) << result.differing[0].message;
}

TEST_F(CachedFiles, ThatAreNotLinksNeedTheListing) {
  std::filesystem::remove(snapshot_ / "config.json");
  cache_.write(snapshot_ / "config.json", "[]");
  EXPECT_EQ(check_cached_files(snapshot_).value().unchecked, Names({"config.json"}));
  write_listing();
  EXPECT_EQ(differing(snapshot_), Names({"config.json"}));
  cache_.write(snapshot_ / "config.json", "{}");
  EXPECT_EQ(differing(snapshot_), Names());
}

TEST_F(CachedFiles, IncludeEveryShardAndTheAdapter) {
  std::filesystem::remove(snapshot_ / "model.safetensors");
  add("model-00001-of-00002.safetensors", std::string(64, '1'), "x");
  add("model-00002-of-00002.safetensors", std::string(64, '2'), "x");
  cache_.write(snapshot_ / "adapter_config.json", "{}");
  add("adapter_model.bin", std::string(64, '3'), "x");
  EXPECT_EQ(
      differing(snapshot_ / "model-00001-of-00002.safetensors"),
      Names({"adapter_model.bin", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"}));
  const Path index = cache_.write(snapshot_ / "model.safetensors.index.json",
                                  R"({"weight_map": {"a": "model-00002-of-00002.safetensors"}})");
  EXPECT_EQ(differing(index), Names({"adapter_model.bin", "model-00002-of-00002.safetensors"}));
}

TEST_F(CachedFiles, AreFoundThroughLinksAndNowhereElse) {
  const testing::TempFolder own;
  own.write("config.json", "{}");
  own.write("model.safetensors", "abc");
  EXPECT_FALSE(check_cached_files(own.path()));
  cache_.write(home_ / "blobs" / kWeightsHash, "abd");
  std::filesystem::remove(own.path() / "model.safetensors");
  std::filesystem::create_symlink(snapshot_ / "model.safetensors", own.path() / "model.safetensors");
  EXPECT_EQ(differing(own.path()), Names({"model.safetensors"}));
  std::filesystem::create_symlink(snapshot_, own.path() / "latest");
  EXPECT_EQ(differing(own.path() / "latest"), Names({"model.safetensors"}));
}

}  // namespace
}  // namespace telquel::hub

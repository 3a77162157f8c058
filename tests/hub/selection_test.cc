#include "hub/selection.h"

#include "support/support.h"

namespace telquel::hub {
namespace {

using testing::fails_with;
using testing::TempFolder;

Listing listing_of(std::initializer_list<const char*> names) {
  Listing listing;
  for (const char* name : names) listing[name] = {.name = name};
  return listing;
}

std::string names_of(const Files& files) {
  std::string names;
  for (const RemoteFile& file : files) names += (names.empty() ? "" : " ") + file.name;
  return names;
}

TEST(HubSelection, TakesVocabAndMergesOnlyWithoutTokenizerJson) {
  EXPECT_EQ(names_of(select_small_files(listing_of({"vocab.json", "merges.txt", "README.md"}))),
            "merges.txt vocab.json");
  EXPECT_EQ(
      names_of(select_small_files(listing_of({"vocab.json", "merges.txt", "tokenizer.json", "tekken.json"}))),
      "tekken.json tokenizer.json");
}

TEST(HubSelection, TakesMistralsWeightsAndConfigOnlyWithoutTheOthers) {
  Listing listing = listing_of({"model.safetensors", "consolidated.safetensors", "params.json"});
  EXPECT_EQ(select_weights(listing, "a/b").entry.name, "model.safetensors");
  EXPECT_EQ(names_of(select_weights(listing, "a/b").small_files), "");
  listing.erase("model.safetensors");
  EXPECT_EQ(select_weights(listing, "a/b").entry.name, "consolidated.safetensors");
  EXPECT_EQ(names_of(select_weights(listing, "a/b").small_files), "params.json");
}

TEST(HubSelection, TakesNumberedShardsOnlyIfNoneIsMissing) {
  Listing listing = listing_of({"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                                "model-00003-of-00003.safetensors"});
  const auto shards = [&] { return names_of(select_weights(listing, "a/b").shards(listing, "")); };
  EXPECT_EQ(shards(), "model-00001-of-00002.safetensors model-00002-of-00002.safetensors");
  listing.erase("model-00002-of-00002.safetensors");
  EXPECT_TRUE(fails_with(shards, {"not model-00002-of-00002.safetensors"}));
}

TEST(HubSelection, ReadsEachShardOnceFromTheIndex) {
  constexpr const char* kIndex = "consolidated.safetensors.index.json";
  const Listing listing = listing_of({kIndex, "1.safetensors", "2.safetensors", "3.safetensors"});
  const TempFolder snapshot;
  const auto shards = [&](std::string_view index) {
    snapshot.write(kIndex, index);
    return names_of(select_weights(listing, "a/b").shards(listing, snapshot.path()));
  };
  EXPECT_EQ(shards(R"({"weight_map": {"a": "2.safetensors", "b": "1.safetensors", "c": "2.safetensors"}})"),
            "1.safetensors 2.safetensors");
  EXPECT_TRUE(
      fails_with([&] { shards(R"({"weight_map": {"a": "4.safetensors"}})"); }, {kIndex, "4.safetensors"}));
  EXPECT_TRUE(fails_with([&] { shards(R"({"weight_map": {"a": 1}})"); }, {kIndex, "tensor 'a'"}));
  for (const char* index : {"{}", R"({"weight_map": {}})"})
    EXPECT_TRUE(fails_with([&] { shards(index); }, {kIndex, "weight_map"})) << index;
  for (const char* index : {"", "[]", R"({"weight_map": {)"})
    EXPECT_TRUE(fails_with([&] { shards(index); }, {kIndex, "damaged JSON"})) << index;
}

}  // namespace
}  // namespace telquel::hub

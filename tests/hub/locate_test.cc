#include "hub/locate.h"

#include "support/support.h"

namespace telquel {
namespace {

using testing::fails_with;
using testing::TempFolder;

Path locate_offline(const std::string& model, const Path& cache, Need need = Need::kEverything) {
  return locate_model(model, need, {.cache = cache, .offline = true}, {}).path;
}

TEST(LocateModel, ReturnsAFileOrAFolderAsItIs) {
  const TempFolder folder;
  const Path file = folder.write("model.safetensors", "");
  EXPECT_EQ(locate_offline(file, ""), file);
  EXPECT_EQ(locate_offline(folder.path(), ""), folder.path());
  EXPECT_TRUE(fails_with([&] { locate_offline(folder.path() / "x", ""); }, {"/x", "no such file or folder"}));
}

TEST(LocateModel, NeedsACacheForAHubName) {
  EXPECT_TRUE(fails_with([] { locate_offline("acme/tiny", ""); }, {"acme/tiny", "HF_HOME"}));
}

TEST(LocateModel, AcceptsASnapshotOnlyOnceItHoldsWhatIsNeeded) {
  const TempFolder cache;
  const std::string commit(40, 'a');
  const Path snapshot = cache.path() / "models--acme--tiny/snapshots" / commit;
  const auto is_refused = [&](Need need) {
    return fails_with([&] { locate_offline("acme/tiny", cache.path(), need); }, {"HF_HUB_OFFLINE"});
  };
  cache.write("models--acme--tiny/refs/main", commit);
  cache.write(snapshot / "config.json", "{}");
  cache.write(snapshot / "vocab.json", "{}");
  EXPECT_TRUE(is_refused(Need::kTokenizer));
  cache.write(snapshot / "merges.txt", "");
  EXPECT_EQ(locate_offline("acme/tiny", cache.path(), Need::kTokenizer), snapshot);

  cache.write(snapshot / "model.safetensors.index.json",
              R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})");
  cache.write(snapshot / "1.safetensors", "");
  EXPECT_TRUE(is_refused(Need::kHeaders));
  EXPECT_TRUE(is_refused(Need::kEverything));
  cache.write(snapshot / "2.safetensors", "");
  EXPECT_EQ(locate_offline("acme/tiny", cache.path()), snapshot);
}

}  // namespace
}  // namespace telquel

// The stored formats, against bytes that make_golden.py wrote from their description.
#include <numeric>
#include <sstream>

#include "drywood/chat.hpp"
#include "store/fixture.hpp"
#include "store/page_format.hpp"
#include "store/snapshot.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"

namespace drywood::test {
namespace {

constexpr Hash128 golden_root{1, 2};

std::vector<std::byte> golden(std::string_view wanted) {
  std::istringstream lines(read_file("store/golden.txt"));
  std::vector<std::byte> bytes;
  for (std::string label, digits; lines >> label >> digits;) {
    for (std::size_t i = 0; label == wanted && i < digits.size(); i += 2) {
      bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(i, 2), nullptr, 16)));
    }
  }
  return bytes;
}

std::vector<Token> golden_tokens(Token block) {
  std::vector<Token> tokens(32);
  std::iota(tokens.begin(), tokens.end(), 100 + 32 * block);
  return tokens;
}

std::vector<std::byte> golden_page() {
  std::vector<std::byte> page(1280);
  for (std::size_t i = 0; i < page.size(); ++i) page[i] = static_cast<std::byte>(i);
  return page;
}

// As a release with other arithmetic would have saved it for this model.
std::vector<std::byte> golden_for(const Model& model, std::string_view label) {
  std::vector<std::byte> bytes = golden(label);
  std::ranges::copy(text_bytes(model.info().fingerprint), bytes.begin() + 16);
  store::add_snapshot_checksum(bytes);
  return bytes;
}

TEST_CASE("a stored page has the documented name and bytes") {
  const store::PageId id =
      kv::make_page_id(golden_root, kv::page_key(golden_root, golden_tokens(0)), golden_tokens(1));
  CHECK(store::page_name(id) == std::string(as_text(golden("name"))));
  std::vector<std::byte> value = store::wrap_page(id, golden_page());
  store::add_page_checksum(value);
  CHECK((value == golden("page")));
}

TEST_CASE("a snapshot has the documented bytes, and pages of another shape are skipped") {
  kv::PagePool pool(golden_page().size(), 1, kv::PageGroups());
  const codec::KvBlock block{KvType::int8, 16};
  store::SnapshotTarget target{
      .fingerprint = "0123456789abcdef0123456789abcdef",
      .vocabulary = 259,
      .identity = golden_root,
      .format = {{&block, 1}, pool.page_bytes(), pool.groups(), pool.states()}};
  const std::vector<std::byte> bytes = golden("chat");
  const store::Snapshot snapshot =
      store::read_snapshot(store::SnapshotKind::chat, target, bytes, "");
  REQUIRE(snapshot.memory);
  REQUIRE(std::ranges::equal(snapshot.memory->pages, golden_page()));
  kv::SequenceMemory sequence(pool, 32);
  sequence.restore(snapshot.tokens, *snapshot.memory);
  CHECK((store::write_snapshot(store::SnapshotKind::chat, target, sequence, snapshot.texts) ==
         bytes));

  target.format.page_bytes *= 2;
  const store::Snapshot other = store::read_snapshot(store::SnapshotKind::chat, target, bytes, "");
  CHECK(other.tokens == golden_tokens(0));
  CHECK_FALSE(other.memory);
}

TEST_CASE("snapshots of version 1 open") {
  const Model& model = shared_model();
  KvCache cache = unwrap(KvCache::create(model));
  Runner runner = unwrap(Runner::create(model));
  const Sequence restored = unwrap(runner.restore(cache, golden_for(model, "sequence")));
  Sequence computed = unwrap(cache.sequence());
  extend(model, runner, computed, golden_tokens(0));
  CHECK((unwrap(restored.save()) == unwrap(computed.save())));

  const Engine engine = make_engine();
  const Chat chat = unwrap(Chat::restore(engine, golden_for(model, "chat")));
  const Chat expected(engine, {.system = "Be brief.",
                               .history = {{"user", {"Héllo\0?", 8}}, {"assistant", ""}},
                               .overflow = Overflow::drop_oldest,
                               .variables = R"({"tone": "dry"})"});
  CHECK((unwrap(chat.save()) == unwrap(expected.save())));
}

// Logits do not show where bytes lie in a page. If a change to anything but the quantizer moves
// these, raise `arithmetic_version`, or old snapshots and stored pages will be misread.
TEST_CASE("pages keep their layout") {
  const Model model = tiny_model(tiny_variant("gemma3"));
  const auto hash_of_pages = [&](KvType type) {
    KvCache cache = unwrap(KvCache::create(model, {.type = type}));
    Runner runner = unwrap(Runner::create(model));
    Sequence sequence = unwrap(cache.sequence());
    extend(model, runner, sequence, Random(1).tokens(50, 259));
    const std::vector<std::byte> bytes = unwrap(sequence.save());
    const std::size_t size = cache.info().used_pages * cache.info().page_bytes;
    return hash64(std::span(bytes).last(size + sizeof(Hash128)).first(size));
  };
  CHECK(hash_of_pages(KvType::int8) == 0x379e9a8f8a9be095U);
  CHECK(hash_of_pages(KvType::f16) == 0x0be5b8d16a724ac5U);
}

}  // namespace
}  // namespace drywood::test

#include "drywood/seal.hpp"

#include <map>
#include <set>
#include <vector>

#include "base/file.hpp"
#include "support/files.hpp"
#include "support/random.hpp"
#include "support/test.hpp"

namespace drywood::test {
namespace {

constexpr std::string_view secret = "sixteen bytes ok";

struct MapStore final : KvStore {
  std::map<std::string, std::string, std::less<>> values;
  Status outcome;

  std::string description() const override { return "map"; }

  Status find(std::span<const std::string_view> names, std::span<bool> found,
              const std::stop_token& /*stop*/) override {
    for (std::size_t i = 0; i < names.size(); ++i) found[i] = values.contains(names[i]);
    return outcome;
  }

  Status get(std::span<const std::string_view> names, std::size_t max_bytes,
             const Receiver& receive, const std::stop_token& /*stop*/) override {
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto entry = values.find(names[i]);
      if (entry != values.end() && entry->second.size() <= max_bytes) {
        receive(i, text_bytes(entry->second));
      }
    }
    return outcome;
  }

  Status put(std::span<const Entry> entries, const std::stop_token& /*stop*/) override {
    for (const Entry& entry : entries) values[std::string(entry.name)] = as_text(entry.value);
    return outcome;
  }
};

struct Sealed {
  std::shared_ptr<MapStore> inner = std::make_shared<MapStore>();
  std::shared_ptr<KvStore> store = unwrap(make_sealed_store(inner, secret));

  void put(std::string_view name, std::string_view value) const {
    const KvStore::Entry entry{name, text_bytes(value)};
    unwrap(store->put({&entry, 1}, {}));
  }

  /// Asks for a missing name first, so that an index of 0 would be wrong.
  std::string get(std::string_view name, std::size_t max_bytes = SIZE_MAX) const {
    const std::string_view names[] = {"none", name};
    std::string got[] = {"missing", "missing"};
    const auto keep = [&](std::size_t i, std::span<const std::byte> v) { got[i] = as_text(v); };
    unwrap(store->get(names, max_bytes, keep, {}));
    REQUIRE(got[0] == "missing");
    return got[1];
  }

  bool has(std::string_view name) const {
    bool found = false;
    unwrap(store->find({&name, 1}, {&found, 1}, {}));
    return found;
  }
};

TEST_CASE("values of any size come back, up to the caller's limit") {
  const Sealed sealed;
  Random random(1);
  for (std::size_t size = 0; size < 100'000; size += 1 + random.below(size + 1)) {
    std::string value(size, 0);
    for (char& byte : value) byte = static_cast<char>(random.below(256));
    const std::string name = std::to_string(size);
    CHECK_FALSE(sealed.has(name));
    sealed.put(name, value);
    CHECK(sealed.has(name));
    CHECK(sealed.get(name, size) == value);
    if (size > 0) CHECK(sealed.get(name, size - 1) == "missing");
  }
}

TEST_CASE("a value sealed by another implementation opens") {
  const std::string golden = read_file("seal/golden.txt");
  const Sealed sealed;
  std::string& value = sealed.inner->values[golden.substr(0, 64)];
  for (std::size_t i = 65; i + 1 < golden.size(); i += 2) {
    value += static_cast<char>(std::stoi(golden.substr(i, 2), nullptr, 16));
  }
  CHECK(sealed.get("page-1") == "The keys and values of a page.");
}

TEST_CASE("the inner store sees neither names nor values, nor that two values are equal") {
  const Sealed sealed;
  const std::string value(64, 'v');
  std::set<std::string> bodies;
  for (int i = 0; i < 20; ++i) {
    sealed.put("page", value);
    REQUIRE(sealed.inner->values.size() == 1);
    const auto& [name, stored] = *sealed.inner->values.begin();
    CHECK(name.find_first_not_of("0123456789abcdef") == std::string::npos);
    CHECK(stored.find("vvvvvvvv") == std::string::npos);
    bodies.insert(stored.substr(25, 64));
  }
  CHECK(bodies.size() == 20);
}

TEST_CASE("every flipped bit, cut and extension is a miss") {
  const Sealed sealed;
  sealed.put("page", "a short value");
  std::string& stored = sealed.inner->values.begin()->second;
  const std::string whole = stored;
  for (std::size_t bit = 0; bit < whole.size() * 8; ++bit) {
    stored = whole;
    stored[bit / 8] = static_cast<char>(stored[bit / 8] ^ 1 << bit % 8);
    REQUIRE(sealed.get("page") == "missing");
  }
  for (std::size_t size = 0; size < whole.size() + 20; ++size) {
    stored = whole;
    stored.resize(size);
    REQUIRE(sealed.get("page") == (size == whole.size() ? "a short value" : "missing"));
  }
}

TEST_CASE("a value opens only under its own name and secret") {
  const Sealed sealed;
  const Sealed stranger{sealed.inner, unwrap(make_sealed_store(sealed.inner, "sixteen bytes OK"))};
  sealed.put("a", "first");
  const std::string genuine = sealed.inner->values.begin()->second;
  CHECK_FALSE(stranger.has("a"));
  sealed.put("b", "second");
  stranger.put("a", "third");
  REQUIRE(sealed.inner->values.size() == 3);
  for (auto& entry : sealed.inner->values) entry.second = genuine;
  CHECK(sealed.get("a") == "first");
  CHECK(sealed.get("b") == "missing");
  CHECK(stranger.get("a") == "missing");
}

TEST_CASE("failures pass through, after the values that came before them") {
  const Sealed sealed;
  sealed.put("page", "value");
  sealed.inner->outcome = Error{ErrorCode::io, "the link broke"};
  const std::string_view name = "page";
  int received = 0;
  require_error(sealed.store->get({&name, 1}, 5, [&](auto, auto) { ++received; }, {}),
                ErrorCode::io, "broke");
  CHECK(received == 1);
  require_error(guard([&] { sealed.put("page", ""); }), ErrorCode::io, "broke");
  require_error(guard([&] { return sealed.has("page"); }), ErrorCode::io, "broke");
  require_error(make_sealed_store(sealed.inner, secret.substr(1)), ErrorCode::invalid_argument,
                "16 bytes");
  require_error(make_sealed_store(nullptr, secret), ErrorCode::invalid_argument, "null");
}

}  // namespace
}  // namespace drywood::test

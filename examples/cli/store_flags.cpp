#include "store_flags.hpp"

#include <cstdlib>

#include "declaration.hpp"
#include "drywood/redis.hpp"
#include "drywood/seal.hpp"
#include "files.hpp"

namespace drywood::cli {
namespace {

// A mistyped URL must not become a folder that is named after its password.
bool meant_as_url(std::string_view place) {
  return place.find(":/") != place.npos || place.starts_with("redis:") ||
         place.starts_with("rediss:") ||
         (place.find('@') != place.npos && place.find(':') < place.rfind('@'));
}

std::shared_ptr<KvStore> open_store(const std::string& place, const StoreFlags& flags) {
  if (!meant_as_url(place)) {
    DirectoryStoreOptions options;
    if (flags.size && !flags.options.read_only) {
      options = {.max_bytes = *flags.size, .force_limit = true};
    }
    return need(make_directory_store(place, options));
  }
  auto store =
      make_redis_store(place, {.password = environment("DRYWOOD_STORE_PASSWORD").value_or("")});
  if (!store && store.error().code == ErrorCode::invalid_argument) {
    fail<UsageError>("--store: {}", store.error().message);
  }
  return need(std::move(store));
}

// Trimmed, so that a file and a variable that was read from it hold the same secret.
std::optional<std::string> store_secret(const StoreFlags& flags) {
  if (flags.secret_file) return std::string(trimmed(read_lines(*flags.secret_file)));
  // An empty one is a secret that went missing, which must not leave the pages in the clear.
  const char* given = std::getenv("DRYWOOD_STORE_SECRET");
  return given != nullptr ? std::optional<std::string>(trimmed(given)) : std::nullopt;
}

}  // namespace

void declare_store(Declaration& command, StoreFlags& flags) {
  const auto add_place = [&flags](const std::string& given) {
    if (given.empty()) fail("expected a folder or a URL, found none");
    flags.places.push_back(given);
  };
  command
      .value("--store", "DIR|URL",
             "Keep KV pages in a folder, or at redis[s]://HOST; may be repeated, the nearest first",
             add_place)
      .repeated();
  command.size("--store-size", flags.size,
               "Most bytes in a store's folder, which remembers it (default: as before, or 4Gi)");
  command.text("--store-secret-file", "FILE", flags.secret_file,
               "Seal pages with this secret (default: $DRYWOOD_STORE_SECRET, or none)");
  command.flag("--store-read-only", flags.options.read_only, "Write no pages");
  command.value(
      "--store-wait-ms", "N", "Wait so long for pages even if computing is faster (default: 5)",
      [&flags](const std::string& given) {
        flags.options.wait = std::chrono::milliseconds(parse_whole(given, {0, 86'400'000}));
      });
}

void apply_store(const StoreFlags& flags, EngineOptions& engine) {
  if (flags.places.empty()) return;
  const std::optional<std::string> secret = store_secret(flags);
  engine.store = flags.options;
  for (const std::string& place : flags.places) {
    std::shared_ptr<KvStore> store = open_store(place, flags);
    engine.store.tiers.push_back(secret ? need(make_sealed_store(store, *secret)) : store);
  }
}

}  // namespace drywood::cli

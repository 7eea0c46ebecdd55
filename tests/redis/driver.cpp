// Lets the Python tests call a Redis store. Usage: redis_driver URL [PASSWORD]
//
// A call is "VERB COUNT MAX_BYTES STOP_MS", then COUNT of "NAME SIZE\n" and that many bytes. The
// answer is any number of "INDEX SIZE\n" with their bytes, and then "ok" or "error CODE MESSAGE".
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>
#include <vector>

#include "drywood/redis.hpp"

namespace {

using drywood::KvStore;
using drywood::Status;

void print_status(const Status& status) {
  if (status) {
    std::puts("ok");
  } else {
    std::printf("error %d %s\n", static_cast<int>(status.error().code),
                status.error().message.c_str());
  }
  std::fflush(stdout);
}

void print_value(std::size_t index, std::span<const std::byte> value) {
  std::printf("%zu %zu\n", index, value.size());
  if (!value.empty()) std::fwrite(value.data(), 1, value.size(), stdout);
  std::fflush(stdout);
}

/// Writes each entry and reads it back, over and over, on a thread for each.
Status crowd(KvStore& store, std::span<const KvStore::Entry> entries) {
  std::atomic<int> wrong{0};
  std::vector<std::jthread> threads;
  for (const KvStore::Entry& entry : entries) {
    threads.emplace_back([&store, &wrong, entry] {
      for (int round = 0; round < 50; ++round) {
        bool same = false;
        const auto compare = [&](std::size_t, std::span<const std::byte> value) {
          same = std::equal(value.begin(), value.end(), entry.value.begin(), entry.value.end());
        };
        if (!store.put({&entry, 1}, {}) || !store.get({&entry.name, 1}, 4096, compare, {}) ||
            !same) {
          ++wrong;
        }
      }
    });
  }
  threads.clear();
  if (wrong == 0) return {};
  return drywood::Error{drywood::ErrorCode::internal, std::to_string(wrong) + " rounds failed"};
}

Status call(KvStore& store, std::string_view verb, std::span<const KvStore::Entry> entries,
            std::size_t max_bytes, const std::stop_token& stop) {
  std::vector<std::string_view> names;
  for (const KvStore::Entry& entry : entries) names.push_back(entry.name);
  if (verb == "put") return store.put(entries, stop);
  if (verb == "get") return store.get(names, max_bytes, print_value, stop);
  if (verb == "crowd") return crowd(store, entries);
  const auto found = std::make_unique<bool[]>(names.size());
  Status status = store.find(names, {found.get(), names.size()}, stop);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (found[i]) print_value(i, {});
  }
  return status;
}

bool serve_one(KvStore& store) {
  char word[129];
  std::size_t count = 0;
  std::size_t max_bytes = 0;
  int stop_ms = 0;
  if (std::scanf("%128s %zu %zu %d", word, &count, &max_bytes, &stop_ms) != 4) return false;
  const std::string verb = word;
  std::vector<std::string> names(count);
  std::vector<std::string> values(count);
  std::vector<KvStore::Entry> entries(count);
  for (std::size_t i = 0; i < count; ++i) {
    std::size_t size = 0;
    if (std::scanf("%128s %zu", word, &size) != 2 || std::getchar() != '\n') return false;
    names[i] = word;
    values[i].resize(size);
    if (std::fread(values[i].data(), 1, size, stdin) != size) return false;
    entries[i] = {names[i], std::as_bytes(std::span(values[i]))};
  }

  std::stop_source source;
  if (stop_ms == 0) source.request_stop();
  const std::jthread timer([&](const std::stop_token& ended) {
    if (stop_ms <= 0) return;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, ended, std::chrono::milliseconds(stop_ms),
                                           [] { return false; });
    source.request_stop();
  });
  print_status(call(store, verb, entries, max_bytes, source.get_token()));
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const auto store = drywood::make_redis_store(argv[1], {.password = argc > 2 ? argv[2] : ""});
  print_status(store ? Status() : store.error());
  if (!store) return 0;
  std::puts((*store)->description().c_str());
  std::fflush(stdout);
  while (serve_one(**store)) {
  }
}

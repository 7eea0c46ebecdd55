#include "server/response_store.hpp"

#include <algorithm>
#include <ctime>

#include "base/strings.hpp"
#include "hub/digest.hpp"
#include "server/http_session.hpp"

namespace drywood::server {

namespace {

/// An upper bound on the memory that an ended reply holds.
std::size_t held_bytes(const Reply& reply, const Completion& completion) {
  constexpr std::size_t bookkeeping = 2048;
  constexpr std::size_t event_bytes = 48;  // An entry of the log, in a list that may be half full.
  std::size_t events = 0;
  while (reply.event(events).value_or(ReplyEvent()).kind != ReplyEvent::Kind::end) ++events;
  std::size_t scores = completion.prompt_logprobs.capacity() * sizeof(TokenLogprob);
  for (const auto* lists : {&completion.top_logprobs, &completion.prompt_top_logprobs}) {
    for (const auto& list : *lists)
      scores += 2 * sizeof(std::vector<TokenLogprob>) + list.capacity() * sizeof(TokenLogprob);
  }
  // The log keeps the buffers that its text has outgrown, and a merged reply has a copy as well.
  std::size_t text = completion.text.capacity() + completion.reasoning.capacity();
  for (const ToolCall& call : completion.tool_calls)
    text += 2 * (sizeof call + call.arguments.size());
  return bookkeeping + scores + events * event_bytes + 4 * text +
         completion.tokens.capacity() * sizeof(Token) +
         completion.logprobs.capacity() * sizeof(float);
}

}  // namespace

StoredResponse::StoredResponse(Router& router, openai::CompletionRequest request,
                               std::unique_ptr<BodyBudget::Charge> charge)
    : id_(random_id()),
      created_(std::time(nullptr)),
      charge_(std::move(charge)),
      unfinished_(request.response.choices()) {
  if (charge_) {
    request.request.options.on_done = [this](const Completion&) {
      if (--unfinished_ == 0) charge_.reset();
    };
  }
  if (request.response.choices() == 1) {  // This spares a copy of the request.
    replies_.push_back(router.submit(std::move(request.request), std::move(request.route)));
    return;
  }
  const auto submit = [&] {
    for (Reply& reply : unwrap(router.submit(request.request, request.response.n, request.route))) {
      replies_.push_back(std::move(reply));
    }
  };
  if (request.response.prompts.empty()) submit();
  for (openai::Prompt& prompt : request.response.prompts) {
    request.request.prompt = std::move(prompt.text);
    request.request.tokens = std::move(prompt.tokens);
    submit();
  }
}

void StoredResponse::set_paused(bool paused) {
  for (Reply& reply : replies_) paused ? reply.pause() : reply.resume();
}

std::vector<const Completion*> StoredResponse::completions() {
  std::vector<const Completion*> all;
  for (std::size_t choice = 0; choice < replies_.size(); ++choice) {
    if (all.emplace_back(completion(choice)) == nullptr) return {};
  }
  return all;
}

std::optional<Error> StoredResponse::failure(std::size_t choice) {
  const Completion* ended = completion(choice);
  if (ended == nullptr || ended->status) return std::nullopt;
  const std::lock_guard lock(mutex_);
  return ended->finish == Finish::cancelled && why_cancelled_ ? *why_cancelled_
                                                              : ended->status.error();
}

bool StoredResponse::failed() {
  for (std::size_t choice = 0; choice < replies_.size(); ++choice) {
    if (failure(choice)) return true;
  }
  return false;
}

void StoredResponse::cancel(Error why) {
  if (const std::lock_guard lock(mutex_); !why_cancelled_) why_cancelled_ = std::move(why);
  for (Reply& reply : replies_) reply.cancel();
}

/// The store's mutex guards all but `response`.
struct ResponseStore::Entry {
  Entry(const IdempotencyKey& id, Router& router, openai::CompletionRequest request,
        std::unique_ptr<BodyBudget::Charge> charge)
      : name(id.tenant, id.value),
        digest(id.digest),
        response(router, std::move(request), std::move(charge)) {}

  bool unread_for(Time time, Time now) const { return readers == 0 && now - last_read >= time; }

  Name name;
  std::string digest;
  StoredResponse response;
  std::size_t readers = 0;
  Time last_read = steady_time();
  bool seen = false;
  bool delivered = false;
  bool cancelled = false;
  Time expiry;  ///< Once it has finished.
  std::size_t bytes = 0;
};

Error shutting_down() { return {ErrorCode::unavailable, "the server is shutting down"}; }

ResponseStore::Lease::Lease(ResponseStore& store, std::shared_ptr<Entry> entry)
    : store_(store), entry_(std::move(entry)) {
  if (entry_->readers++ == 0) entry_->response.set_paused(false);
}

ResponseStore::Lease::~Lease() {
  const std::lock_guard lock(store_.mutex_);
  if (--entry_->readers == 0) entry_->response.set_paused(true);
  entry_->last_read = steady_time();
  entry_->seen |= seen;
  entry_->delivered |= delivered;
  if (entry_->readers == 0 && !entry_->seen && store_.holds(*entry_)) {
    store_.orphans_.emplace(Name(entry_->name.first, entry_->digest), entry_);
  }
}

StoredResponse& ResponseStore::Lease::response() const { return entry_->response; }

ResponseStore::ResponseStore(std::optional<Router> router, const ServerOptions& options,
                             std::function<void(const Completion&)> record)
    : router_(std::move(router)), options_(options), record_(std::move(record)) {}

std::shared_ptr<ResponseStore::Entry> ResponseStore::find(const IdempotencyKey& id) const {
  const auto known = by_name_.find({id.tenant, id.value});
  if (known == by_name_.end()) return nullptr;
  Entry& entry = *known->second;
  if (id.resumes ? *id.resumes != entry.response.tag() : entry.response.failed()) return nullptr;
  if (entry.digest == id.digest) return known->second;
  throw ApiError(422, "idempotency_key_reused",
                 "this key belongs to a request with another body. Send the same bytes again, or "
                 "use a new key");
}

std::shared_ptr<ResponseStore::Entry> ResponseStore::adopt_orphan(const IdempotencyKey& id) {
  const auto [first, last] = orphans_.equal_range({id.tenant, id.digest});
  const auto orphan =
      std::find_if(first, last, [](auto& item) { return !item.second->response.failed(); });
  if (orphan == last) return nullptr;
  std::shared_ptr<Entry> entry = orphan->second;
  forget(*entry);
  entry->name.second = id.value;
  return entry;
}

std::shared_ptr<ResponseStore::Lease> ResponseStore::open(
    const IdempotencyKey& id, openai::CompletionRequest request,
    std::unique_ptr<BodyBudget::Charge> charge) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Entry> entry = find(id);
  if (!entry && id.resumes) {
    throw ApiError(404, "stream_not_found",
                   "Last-Event-ID: this server does not hold that stream, or no longer does. Send "
                   "the request again without it");
  }
  // An orphan's deadline has been running since before this request.
  if (!entry && !request.request.options.deadline) entry = adopt_orphan(id);
  if (entry) {
    ++(id.resumes ? stats_.resumed : stats_.retried);
    drop_from_orphans(*entry);
  } else {
    if (stats_.draining) throw ApiError::from(shutting_down());
    // The salt's tenant lies within the key's group, so that it gains no share of its own.
    const std::string& salt = request.cache_salt;
    request.request.options.tenant =
        id.tenant +
        (salt.empty() ? ""
                      : '/' + Digest::sha256().add("drywood salt\n").add(salt).hex().substr(0, 32));
    entry = running_.emplace_back(
        std::make_shared<Entry>(id, router_.value(), std::move(request), std::move(charge)));
  }
  by_name_[entry->name] = entry;
  return std::make_shared<Lease>(*this, std::move(entry));
}

void ResponseStore::drop_from_orphans(const Entry& entry) {
  const auto [first, last] = orphans_.equal_range({entry.name.first, entry.digest});
  const auto own =
      std::find_if(first, last, [&](auto& item) { return item.second.get() == &entry; });
  if (own != last) orphans_.erase(own);
}

bool ResponseStore::holds(const Entry& entry) const {
  const auto known = by_name_.find(entry.name);  // A retry may have taken the name.
  return known != by_name_.end() && known->second.get() == &entry;
}

void ResponseStore::forget(const Entry& entry) {
  drop_from_orphans(entry);
  if (holds(entry)) by_name_.erase(entry.name);
}

bool ResponseStore::cancel(const std::string& tenant, const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto known = by_name_.find({tenant, key});
  if (known == by_name_.end()) return false;
  const std::shared_ptr<Entry> entry = known->second;
  entry->cancelled = true;
  entry->response.cancel({ErrorCode::cancelled, "the request was cancelled"});
  forget(*entry);
  return true;
}

void ResponseStore::sweep_running(Time now) {
  std::erase_if(running_, [&](const std::shared_ptr<Entry>& entry) {
    const std::vector<const Completion*> completions = entry->response.completions();
    if (completions.empty()) {
      if (entry->cancelled || !entry->unread_for(options_.grace, now)) return false;
      ++stats_.abandoned;
      entry->cancelled = true;
      entry->response.cancel({ErrorCode::cancelled, "nobody read the answer"});
      forget(*entry);
      return false;
    }
    for (std::size_t choice = 0; choice < completions.size(); ++choice) {
      record_(*completions[choice]);
      entry->bytes += held_bytes(entry->response.reply(choice), *completions[choice]);
    }
    const Completion* completion = completions.front();
    // A request that was refused has nothing to resume, and a flood of those must not evict others.
    if (entry->cancelled || (completion->text.empty() && !completion->status)) {
      forget(*entry);
      return true;
    }
    entry->expiry = now + options_.keep;
    finished_.push_back(entry);
    stats_.kept_bytes += entry->bytes;
    kept_.add(entry->name.first, entry->bytes);
    return true;
  });
}

void ResponseStore::discard(const Entry& entry) {
  stats_.kept_bytes -= entry.bytes;
  kept_.remove(entry.name.first, entry.bytes);
  forget(entry);
}

void ResponseStore::sweep_finished(Time now) {
  while (stats_.kept_bytes > options_.resume_memory) {
    const std::string tenant = kept_.largest();
    const auto oldest = std::find_if(finished_.begin(), finished_.end(), [&](const auto& entry) {
      return entry->name.first == tenant;
    });
    discard(**oldest);
    finished_.erase(oldest);
  }
  for (std::size_t left = finished_.size(); left > 0; --left) {
    if (finished_.front()->expiry > now) return;
    const std::shared_ptr<Entry> entry = std::move(finished_.front());
    finished_.pop_front();
    const bool awaited = entry->readers > 0 || !entry->delivered;
    if (awaited && !entry->unread_for(options_.keep, now)) {
      entry->expiry = now + options_.keep;
      finished_.push_back(entry);
    } else {
      discard(*entry);
    }
  }
}

void ResponseStore::sweep() {
  const std::lock_guard lock(mutex_);
  sweep_running(steady_time());
  sweep_finished(steady_time());
}

void ResponseStore::drain() {
  const std::lock_guard lock(mutex_);
  stats_.draining = true;
}

bool ResponseStore::drained() const {
  const std::lock_guard lock(mutex_);
  const Time now = steady_time();
  return running_.empty() &&
         std::all_of(finished_.begin(), finished_.end(), [&](const auto& entry) {
           return entry->delivered || !holds(*entry) || entry->unread_for(options_.grace, now);
         });
}

void ResponseStore::cancel_all(const Error& why) {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : running_) entry->response.cancel(why);
}

ResponseStore::Stats ResponseStore::stats() const {
  const std::lock_guard lock(mutex_);
  Stats stats = stats_;
  stats.unfinished = running_.size();
  for (const auto& entry : running_) stats.unread += entry->readers == 0 ? 1 : 0;
  return stats;
}

}  // namespace drywood::server

// A conversation with a model.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/chat_template.hpp"
#include "drywood/engine.hpp"
#include "drywood/result.hpp"

namespace drywood {

namespace detail {
struct ChatImpl;
}

/// What to do when a conversation outgrows the context.
enum class Overflow {
  refuse,       ///< The reply fails with `context_full`, and the history stays as it was.
  drop_oldest,  ///< Whole old turns are dropped; the system prompt stays.
};

struct ChatOptions {
  std::string system{};            ///< If empty, the template's own default applies.
  std::vector<Message> history{};  ///< Earlier turns to go on from.
  Overflow overflow = Overflow::refuse;
  std::string variables{};  ///< As in `RenderOptions`.
  std::string tenant{};     ///< For every turn whose `GenerateOptions` name none.
  std::vector<Tool> tools{};
  Adapter adapter{};  ///< For every turn whose `GenerateOptions` name none.
};

/// Keeps the history, and its engine alive. Each turn computes only what is new.
/// For one thread at a time, with one reply in flight: a second is refused as `busy`.
class Chat {
 public:
  /// A failure here is reported by the first reply.
  explicit Chat(const Engine& engine, const ChatOptions& options = {}) noexcept;

  Chat(Chat&&) noexcept;
  Chat& operator=(Chat&&) noexcept;
  ~Chat();

  /// The message and its answer join the history when the reply ends. A cancelled reply joins with
  /// the text that it had, if any; a failed one leaves the history as it was.
  Reply send(std::string_view message, const GenerateOptions& options = {}) noexcept;

  /// Gives the model the results of the calls in its last answer, one for each and in their order.
  /// They join the history on the same terms as a message.
  Reply send_tool_results(const std::vector<std::string>& results,
                          const GenerateOptions& options = {}) noexcept;

  /// Answers the last message again, and replaces the old answer on the same terms.
  Reply regenerate(const GenerateOptions& options = {}) noexcept;

  /// Goes on with the last message, which must be the assistant's: one that was cut short, or a
  /// prefix from `append`. The reply holds only the new text, which then joins that message.
  Reply continue_reply(const GenerateOptions& options = {}) noexcept;

  /// Adds a message to the history, and generates nothing. Fails as `busy` while a reply is in
  /// flight. After a user's message, `regenerate` answers it.
  Status append(Message message);

  /// For the turns to come. The next one computes the whole conversation again.
  Status set_system(std::string_view system);

  /// A second conversation that goes on from this history and shares its cached pages.
  Result<Chat> fork() const;

  /// The finished turns, without the system prompt.
  Result<std::vector<Message>> history() const;

  /// A snapshot of the options, the finished turns, and the pages of them that the engine has in
  /// its cache. It waits for the step that is under way, and needs a quantized model.
  Result<std::vector<std::byte>> save() const;
  /// The file appears whole or not at all, at the end of any symbolic links. A new one is its
  /// owner's alone, and one that is replaced keeps its permissions.
  Status save(const std::filesystem::path& path) const;

  /// A snapshot of the options and the finished turns alone. It is little larger than their text,
  /// never waits for a step, and can be restored on any model.
  Result<std::vector<std::byte>> save_history() const;
  Status save_history(const std::filesystem::path& path) const;

  /// Goes on from a snapshot as a chat of `tenant`, whose prefix cache gets its pages. If they were
  /// made for another tenant, KV type or arithmetic, or do not fit, the next turn computes them. A
  /// snapshot that is damaged, or from `save` on another model, is refused, with nothing changed. A
  /// forged one is not.
  static Result<Chat> restore(const Engine& engine, std::span<const std::byte> snapshot,
                              std::string_view tenant = {});
  static Result<Chat> restore(const Engine& engine, const std::filesystem::path& path,
                              std::string_view tenant = {});
  /// The same with a `ChatOptions::adapter`, which a snapshot does not hold. Its pages serve only
  /// under the adapter of its last turn.
  static Result<Chat> restore(const Engine& engine, std::span<const std::byte> snapshot,
                              std::string_view tenant, const Adapter& adapter);
  static Result<Chat> restore(const Engine& engine, const std::filesystem::path& path,
                              std::string_view tenant, const Adapter& adapter);

 private:
  friend detail::Access;
  explicit Chat(std::shared_ptr<detail::ChatImpl> impl) noexcept;
  std::shared_ptr<detail::ChatImpl> impl_;
};

}  // namespace drywood

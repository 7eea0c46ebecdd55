// What `/set` changes in a chat. The names, the ranges and the reading of values are those of a
// request to the server, from the table in request/fields.hpp.
#pragma once

#include "cli/commands.hpp"

namespace drywood::cli {

/// A call that fails changes nothing.
class ChatSettings {
 public:
  /// Both must outlive this.
  ChatSettings(const Model& model, const Options& flags);

  static std::vector<std::string> names();

  /// `value` is JSON, or else plain text. "default" goes back to what the flags say.
  void set(const std::string& name, const std::string& value);
  /// Replaces all that has been set by those members of a request that are settings.
  /// Returns a list of the other keys but "messages", for a person to read.
  std::string set_all(const JsonField& request);

  /// A line for each setting, or only for the one that is named.
  std::string describe(const std::string& name = {}) const;
  /// The options, the tools and the template's variables.
  const Request& request() const { return request_; }
  /// What has been set, and the tools, as members of a request.
  Json::Object members() const;

 private:
  void apply(Json::Object changes, const std::string& origin);

  const Model& model_;
  const Options& flags_;
  Json::Object changes_;
  Request request_;
};

}  // namespace drywood::cli

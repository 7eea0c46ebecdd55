drywood_compact_sources(auditor.cpp chat.cpp drafters.cpp engine.cpp engine_core.cpp
  input_processor.cpp integrity_checker.cpp memory_plan.cpp reply_shape.cpp request_state.cpp
  scoring.cpp store_connector.cpp throttle.cpp)
# Restoring a chat makes tools. It is compiled alone so that other hosts can be linked without them.
drywood_source_with_options(chat_snapshot.cpp)

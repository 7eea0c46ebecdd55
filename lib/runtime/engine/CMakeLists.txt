drywood_compact_sources(auditor.cpp chat.cpp chat_snapshot.cpp drafters.cpp engine.cpp
  engine_core.cpp input_processor.cpp integrity_checker.cpp memory_plan.cpp request_state.cpp
  scoring.cpp store_connector.cpp throttle.cpp)

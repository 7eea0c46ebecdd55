drywood_compact_sources(reply.cpp reply_impl.cpp reply_log.cpp reply_registry.cpp)

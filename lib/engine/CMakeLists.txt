drywood_sources(auditor.cpp chat.cpp drafters.cpp engine.cpp engine_impl.cpp hub.cpp inspector.cpp
                intake.cpp lane.cpp pacer.cpp reply.cpp reply_impl.cpp stepper.cpp ticket.cpp)
drywood_sources(chat_snapshot.cpp memory_plan.cpp store_supplier.cpp)

drywood_sources(chat.cpp drafters.cpp engine.cpp engine_impl.cpp hub.cpp intake.cpp lane.cpp
                reply.cpp reply_impl.cpp stepper.cpp ticket.cpp)

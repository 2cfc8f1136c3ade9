#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>

#include "graph/tensor/memory.h"

namespace {

struct MemoryChecks : Catch::EventListenerBase {
  using EventListenerBase::EventListenerBase;
  void testCaseStarting(const Catch::TestCaseInfo&) override { dodiff::setMemoryChecks(true); }
};

}  // namespace

CATCH_REGISTER_LISTENER(MemoryChecks)

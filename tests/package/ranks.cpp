#include <iostream>

#include <dodiff/distributed.h>

int main() {
  const auto world = dodiff::mpi::world();
  std::cout << std::to_string(world->rank()) + " of " + std::to_string(world->rankCount()) + "\n";
}

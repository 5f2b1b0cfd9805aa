#include "vta_sim.h"

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <exception>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "../sim/engine/kernels/select.h"
#include "../sim/engine/machine.h"
#include "vta_registers.h"

namespace {

constexpr int64_t kFirstAddress = 1 << 24;  // Not zero, so that a missed relocation shows.
constexpr uint64_t kMicrosecondsPerLook = 1000;

struct Description {
  explicit Description(const vta_sim_fact* fact) {
    for (; fact->group; ++fact) {
      const int64_t* values = fact->values;
      if (std::string(fact->group) == "core") {
        facts[fact->name] = values[0];
      } else {
        fields[fact->group][fact->name] = {static_cast<int>(values[0]), static_cast<int>(values[1]),
                                           values[2] != 0};
      }
    }
  }

  vta::Facts facts;
  vta::FieldTable fields;
};

// A launch runs to its end inside the write that starts it.
class SimulatedBoard {
 public:
  SimulatedBoard(const Description& core, uint8_t* memory, size_t bytes)
      : facts_(core.facts),
        machine_(core.facts, core.fields, {{0}, {0}, {0}}, vta::available_kernels().front()),
        memory_(memory),
        bytes_(bytes),
        // The host's and the core's addresses must be aligned alike.
        address_(kFirstAddress + reinterpret_cast<uintptr_t>(memory) % kFirstAddress) {
    machine_.dram().map(address_, memory, bytes);
    Reset();
  }

  double seconds = 0;
  uint64_t clock = 0;  // Time passes only as it is looked at, so a hung core times out at once.

  void Reset() {
    registers_.clear();
    if (!facts_.at("identity")) return;
    registers_[VTA_REGISTER_IDENTITY] = facts_.at("identity");
    registers_[VTA_REGISTER_GEOMETRY] = facts_.at("geometry");
    registers_[VTA_REGISTER_EXTENSIONS] = facts_.at("extensions");
  }

  uint32_t Read(uint32_t offset) { return registers_[offset]; }

  void Write(uint32_t offset, uint32_t value) {
    registers_[offset] = value;
    if (facts_.at("is_hls")) {
      if (offset != VTA_HLS_FETCH || !(value & VTA_HLS_START)) return;
      const uint32_t bases[] = VTA_HLS_BASES;
      registers_[VTA_HLS_DONE] = Launch(VTA_HLS_INSTRUCTION_ADDRESS, VTA_HLS_INSTRUCTION_COUNT, bases[0]);
      registers_[VTA_HLS_FETCH] = VTA_HLS_IDLE;
    } else if (offset == VTA_REGISTER_RESET) {
      Reset();
    } else if (offset == VTA_REGISTER_CONTROL && value & VTA_STATE_RUNNING) {
      const bool is_done =
          Launch(VTA_REGISTER_INSTRUCTION_ADDRESS, VTA_REGISTER_INSTRUCTION_COUNT, VTA_REGISTER_OUT_BASE);
      registers_[offset] = is_done ? VTA_STATE_DONE : VTA_STATE_FAILED;
    }
  }

  uint64_t Physical(const void* memory, size_t bytes) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(memory_);
    return offset <= bytes_ && bytes <= bytes_ - offset ? address_ + offset : VTA_UNREACHABLE;
  }

 private:
  // Whether the stream that these registers describe reached its FINISH.
  bool Launch(uint32_t address_register, uint32_t count_register, uint32_t base_register) {
    const auto start = std::clock();
    const int64_t count = registers_[count_register], base = registers_[base_register];
    vta::Dram& dram = machine_.dram();
    bool is_done = false;
    try {
      const uint8_t* stream = dram.find(registers_[address_register], count * sizeof(vta::Encoded));
      if (base) dram.map(0, dram.find(base, 1), std::min<int64_t>(address_ + bytes_ - base, kFirstAddress));
      vta::Watchdog unlimited(std::numeric_limits<double>::infinity(), [] {});
      machine_.run(reinterpret_cast<const vta::Encoded*>(stream), count, unlimited);
      is_done = true;
    } catch (const vta::Fault& fault) {
      // The HLS driver lowers the done flag with a stream that has no FINISH.
      if (std::string(fault.kind) != "no_finish") {
        std::fprintf(stderr, "the simulated core stopped at instruction %lld: %s\n",
                     static_cast<long long>(fault.instruction), fault.kind);
      }
    } catch (const std::exception& error) {
      std::fprintf(stderr, "the simulator failed: %s\n", error.what());
    }
    dram.unmap(0);
    seconds += static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    return is_done;
  }

  const vta::Facts facts_;
  vta::Machine machine_;
  uint8_t* const memory_;
  const size_t bytes_;
  const int64_t address_;
  std::map<uint32_t, uint32_t> registers_;
};

SimulatedBoard& Board(void* context) { return *static_cast<SimulatedBoard*>(context); }

}  // namespace

vta_status vta_sim_open(vta_port* port, const vta_sim_fact* core, void* memory, size_t bytes) {
  if (!port || !core || !memory) return VTA_ERROR_ARGUMENT;
  *port = vta_port{};
  try {
    port->context = new SimulatedBoard(Description(core), static_cast<uint8_t*>(memory), bytes);
  } catch (const std::exception&) {
    return VTA_ERROR_PORT;
  }
  port->read = [](void* context, uint32_t offset) { return Board(context).Read(offset); };
  port->write = [](void* context, uint32_t offset, uint32_t value) { Board(context).Write(offset, value); };
  port->flush = port->invalidate = [](void*, void*, size_t) { return 0; };
  port->physical = [](void* context, const void* at, size_t size) {
    return Board(context).Physical(at, size);
  };
  port->microseconds = [](void* context) { return Board(context).clock += kMicrosecondsPerLook; };
  port->reset = [](void* context) {
    Board(context).Reset();
    return 0;
  };
  return VTA_OK;
}

void vta_sim_close(vta_port* port) {
  delete static_cast<SimulatedBoard*>(port->context);
  *port = vta_port{};
}

double vta_sim_seconds(const vta_port* port) { return Board(port->context).seconds; }

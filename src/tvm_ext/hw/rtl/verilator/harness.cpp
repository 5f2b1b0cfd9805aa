// The Verilated core with its clock, its memory and an AXI4-Lite master, behind a C interface.
#include <cstdint>
#include <memory>

#include "Vvta.h"
#include "axi_memory.h"
#include "verilated.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

namespace {

class Harness {
 public:
  Harness(uint64_t latency, double stalls, uint64_t seed, [[maybe_unused]] const char* waveform)
      : memory(latency, stalls, seed) {
    context_.threads(1);
    core_ = std::make_unique<Vvta>(&context_);
#if VM_TRACE
    context_.traceEverOn(true);
    core_->trace(&trace_, kAllLevels);
    trace_.open(waveform);
#endif
    core_->s_axi_rready = core_->s_axi_bready = 1;
    Reset();
  }

  ~Harness() {
#if VM_TRACE
    trace_.close();
#endif
    core_->final();
  }

  AxiMemory memory;

  void Reset() {
    core_->aresetn = 0;
    for (int cycle = 0; cycle < kResetCycles; ++cycle) {
      Tick();
      memory.Reset();
    }
    core_->aresetn = 1;
    for (int cycle = 0; cycle < kResetCycles; ++cycle) Tick();
  }

  // The core's AXI4-Lite outputs come straight from registers, so they can be read before the edge.
  uint32_t Read(uint32_t offset) {
    core_->s_axi_araddr = offset;
    core_->s_axi_arvalid = 1;
    TickThrough(core_->s_axi_arready);
    core_->s_axi_arvalid = 0;
    while (!core_->s_axi_rvalid) Tick();
    const uint32_t value = core_->s_axi_rdata;
    Tick();
    return value;
  }

  void Write(uint32_t offset, uint32_t value) {
    core_->s_axi_awaddr = offset;
    core_->s_axi_wdata = value;
    core_->s_axi_wstrb = 0xF;
    core_->s_axi_awvalid = core_->s_axi_wvalid = 1;
    TickThrough(core_->s_axi_awready);
    core_->s_axi_awvalid = core_->s_axi_wvalid = 0;
    TickThrough(core_->s_axi_bvalid);
  }

  uint32_t Poll(uint32_t offset, uint32_t busy_value, uint64_t cycles) {
    const uint64_t end = cycle_ + cycles;
    uint32_t value = Read(offset);
    while (value == busy_value && cycle_ < end) value = Read(offset);
#if VM_TRACE
    trace_.flush();
#endif
    return value;
  }

 private:
  static constexpr int kResetCycles = 4, kAllLevels = 99;
  static constexpr uint64_t kPeriodPicoseconds = 10000;

  void TickThrough(const CData& handshake) {
    while (!handshake) Tick();
    Tick();
  }

  // No output of the core depends on an input within a cycle, so inputs change with the falling edge.
  void Tick() {
    memory.Sample(*core_);
    Settle(0, cycle_ * kPeriodPicoseconds);
    Settle(1, cycle_ * kPeriodPicoseconds + kPeriodPicoseconds / 2);
    memory.Drive(*core_);
    ++cycle_;
  }

  void Settle(CData clock, [[maybe_unused]] uint64_t time) {
    core_->aclk = clock;
    core_->eval();
#if VM_TRACE
    trace_.dump(time);
#endif
  }

  VerilatedContext context_;
  std::unique_ptr<Vvta> core_;
#if VM_TRACE
  VerilatedVcdC trace_;
#endif
  uint64_t cycle_ = 0;
};

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void* rtl_open(uint64_t latency, double stalls, uint64_t seed, const char* waveform) {
  return new Harness(latency, stalls, seed, waveform);
}

EXPORT void rtl_close(void* harness) { delete static_cast<Harness*>(harness); }

EXPORT void rtl_reset(void* harness) { static_cast<Harness*>(harness)->Reset(); }

EXPORT void rtl_map(void* harness, uint64_t address, uint8_t* data, uint64_t size) {
  static_cast<Harness*>(harness)->memory.space.Map(address, data, size);
}

EXPORT void rtl_unmap(void* harness, uint64_t address) {
  static_cast<Harness*>(harness)->memory.space.Unmap(address);
}

EXPORT void rtl_write(void* harness, uint32_t offset, uint32_t value) {
  static_cast<Harness*>(harness)->Write(offset, value);
}

EXPORT uint32_t rtl_poll(void* harness, uint32_t offset, uint32_t busy_value, uint64_t cycles) {
  return static_cast<Harness*>(harness)->Poll(offset, busy_value, cycles);
}

EXPORT const char* rtl_violation(void* harness) { return static_cast<Harness*>(harness)->memory.violation; }

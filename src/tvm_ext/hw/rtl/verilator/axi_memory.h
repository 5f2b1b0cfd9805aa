// An AXI4 slave over the host's memory. It also checks that the core keeps to the protocol.
#pragma once

#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <random>
#include <tuple>

#include "Vvta.h"

// Regions of host memory at physical addresses, read and written a bus word at a time.
class AddressSpace {
 public:
  static constexpr uint64_t kWordBytes = 8;

  void Map(uint64_t address, uint8_t* data, uint64_t size) { regions_[address] = {data, size}; }
  void Unmap(uint64_t address) { regions_.erase(address); }

  // A region may start or end inside a word, so one mapped byte is enough.
  bool Read(uint64_t address, uint64_t& word) const {
    word = 0;
    if (const uint8_t* whole = Find(address, kWordBytes)) {
      std::memcpy(&word, whole, kWordBytes);
      return true;
    }
    bool any_mapped = false;
    for (uint64_t byte = 0; byte < kWordBytes; ++byte) {
      if (const uint8_t* found = Find(address + byte, 1)) {
        word |= uint64_t{*found} << (8 * byte);
        any_mapped = true;
      }
    }
    return any_mapped;
  }

  bool Write(uint64_t address, uint64_t word, unsigned strobes) {
    for (uint64_t byte = 0; byte < kWordBytes; ++byte) {
      if (!(strobes >> byte & 1)) continue;
      uint8_t* found = Find(address + byte, 1);
      if (!found) return false;
      *found = static_cast<uint8_t>(word >> (8 * byte));
    }
    return true;
  }

 private:
  struct Region {
    uint8_t* data;
    uint64_t size;
  };

  uint8_t* Find(uint64_t address, uint64_t size) const {
    auto after = regions_.upper_bound(address);
    if (after == regions_.begin()) return nullptr;
    const auto& [start, region] = *--after;
    return address + size <= start + region.size ? region.data + (address - start) : nullptr;
  }

  std::map<uint64_t, Region> regions_;
};

// Answers a read `latency` cycles after its address, and a write as long after its last word. Each channel
// moves a word a cycle, and independently stalls in any cycle with probability `stalls`.
class AxiMemory {
 public:
  AxiMemory(uint64_t latency, double stalls, uint64_t seed)
      : latency_(latency), stalls_(stalls), random_(seed) {}

  AddressSpace space;
  const char* violation = nullptr;

  void Reset() {
    reads_.clear();
    writes_.clear();
    words_.clear();
    waiting_read_ = waiting_write_ = waiting_word_ = {};
    violation = nullptr;
  }

  // Take the handshakes that the coming clock edge completes.
  void Sample(const Vvta& core) {
    CheckSteady(waiting_read_, core.m_axi_arvalid, core.m_axi_arready, core.m_axi_araddr, core.m_axi_arlen);
    CheckSteady(waiting_write_, core.m_axi_awvalid, core.m_axi_awready, core.m_axi_awaddr, core.m_axi_awlen);
    CheckSteady(waiting_word_, core.m_axi_wvalid, core.m_axi_wready, core.m_axi_wdata, core.m_axi_wstrb);
    if (core.m_axi_arvalid && core.m_axi_arready) {
      reads_.push_back(Accept(core.m_axi_araddr, core.m_axi_arlen, core.m_axi_arsize, core.m_axi_arburst));
    }
    if (core.m_axi_awvalid && core.m_axi_awready) {
      writes_.push_back(Accept(core.m_axi_awaddr, core.m_axi_awlen, core.m_axi_awsize, core.m_axi_awburst));
    }
    if (core.m_axi_wvalid && core.m_axi_wready) {
      words_.push_back({core.m_axi_wdata, core.m_axi_wstrb, core.m_axi_wlast != 0, now_ + latency_});
    }
    offering_word_ = core.m_axi_rvalid && !core.m_axi_rready;
    offering_answer_ = core.m_axi_bvalid && !core.m_axi_bready;
    ++now_;
  }

  // Set the core's inputs for the cycle after the edge.
  void Drive(Vvta& core) {
    core.m_axi_arready = !Stalls();
    core.m_axi_awready = !Stalls();
    core.m_axi_wready = !Stalls();
    if (!offering_word_) OfferWord(core);
    if (!offering_answer_) CommitWord(core);
  }

 private:
  static constexpr unsigned kOkay = 0, kDecodeError = 3;
  static constexpr uint64_t kLineBytes = 4096;

  struct Burst {
    uint64_t address;
    unsigned beats;
    uint64_t due;
    bool failed = false;
  };
  struct Word {
    uint64_t data;
    unsigned strobes;
    bool last;
    uint64_t due;
  };
  using Offer = std::tuple<bool, uint64_t, unsigned>;

  bool Stalls() { return stalls_.p() > 0 && stalls_(random_); }

  void Require(bool condition, const char* otherwise) {
    if (!condition && !violation) violation = otherwise;
  }

  void CheckSteady(Offer& waiting, bool valid, bool ready, uint64_t value, unsigned detail) {
    Require(!std::get<0>(waiting) || waiting == Offer{valid, value, detail},
            "a transfer changed before it was accepted");
    waiting = {valid && !ready, value, detail};
  }

  Burst Accept(uint64_t address, unsigned length, unsigned size, unsigned kind) {
    const unsigned beats = length + 1;
    Require(1u << size == AddressSpace::kWordBytes && kind == 1 && address % AddressSpace::kWordBytes == 0,
            "a burst is not of whole, consecutive words");
    Require(address % kLineBytes + beats * AddressSpace::kWordBytes <= kLineBytes,
            "a burst crosses a 4 KiB boundary");
    return {address, beats, now_ + latency_};
  }

  void OfferWord(Vvta& core) {
    core.m_axi_rvalid = !reads_.empty() && reads_.front().due <= now_ && !Stalls();
    if (!core.m_axi_rvalid) return;
    Burst& burst = reads_.front();
    uint64_t word;
    core.m_axi_rresp = space.Read(burst.address, word) ? kOkay : kDecodeError;
    core.m_axi_rdata = word;
    core.m_axi_rlast = --burst.beats == 0;
    burst.address += AddressSpace::kWordBytes;
    if (core.m_axi_rlast) reads_.pop_front();
  }

  // Words land as late as they may, so that a core which does not wait for the answer reads stale data.
  void CommitWord(Vvta& core) {
    core.m_axi_bvalid = false;
    if (writes_.empty() || words_.empty() || words_.front().due > now_ || Stalls()) return;
    Burst& burst = writes_.front();
    const Word word = words_.front();
    words_.pop_front();
    burst.failed |= !space.Write(burst.address, word.data, word.strobes);
    burst.address += AddressSpace::kWordBytes;
    Require(word.last == (--burst.beats == 0), "WLAST does not mark the end of a burst");
    if (burst.beats) return;
    core.m_axi_bvalid = true;
    core.m_axi_bresp = burst.failed ? kDecodeError : kOkay;
    writes_.pop_front();
  }

  const uint64_t latency_;
  std::bernoulli_distribution stalls_;
  std::mt19937_64 random_;
  uint64_t now_ = 0;
  std::deque<Burst> reads_, writes_;
  std::deque<Word> words_;
  bool offering_word_ = false, offering_answer_ = false;
  Offer waiting_read_, waiting_write_, waiting_word_;
};

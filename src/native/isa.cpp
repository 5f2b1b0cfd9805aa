#include "isa.h"

namespace vta {
namespace {

#define MEMBER(name) {#name, &Instruction::name}
const std::map<std::string, int64_t Instruction::*> kInstructionMembers = {MEMBER(opcode),
                                                                           MEMBER(pop_prev),
                                                                           MEMBER(pop_next),
                                                                           MEMBER(push_prev),
                                                                           MEMBER(push_next),
                                                                           MEMBER(memory_type),
                                                                           MEMBER(sram_base),
                                                                           MEMBER(dram_base),
                                                                           MEMBER(y_size),
                                                                           MEMBER(x_size),
                                                                           MEMBER(x_stride),
                                                                           MEMBER(y_pad_0),
                                                                           MEMBER(y_pad_1),
                                                                           MEMBER(x_pad_0),
                                                                           MEMBER(x_pad_1),
                                                                           MEMBER(reset),
                                                                           MEMBER(uop_bgn),
                                                                           MEMBER(uop_end),
                                                                           MEMBER(iter_out),
                                                                           MEMBER(iter_in),
                                                                           MEMBER(dst_factor_out),
                                                                           MEMBER(dst_factor_in),
                                                                           MEMBER(src_factor_out),
                                                                           MEMBER(src_factor_in),
                                                                           MEMBER(wgt_factor_out),
                                                                           MEMBER(wgt_factor_in),
                                                                           MEMBER(alu_opcode),
                                                                           MEMBER(use_imm),
                                                                           MEMBER(imm)};
#undef MEMBER

const std::map<std::string, int64_t Indices::*> kUopMembers = {
    {"dst", &Indices::dst}, {"src", &Indices::src}, {"wgt", &Indices::wgt}};

}  // namespace

Module Instruction::module() const {
  if (opcode == kStore) return kStoreModule;
  return opcode == kLoad && (memory_type == kInp || memory_type == kWgt) ? kLoadModule : kComputeModule;
}

int64_t Decoder::Field::extract(const uint64_t* words) const {
  const int64_t value = (words[first_bit / 64] >> (first_bit % 64)) & ((uint64_t{1} << width) - 1);
  return is_signed && value >> (width - 1) ? value - (int64_t{1} << width) : value;
}

template <class Record>
Decoder::Format<Record> Decoder::bind(const FieldTable::mapped_type& fields,
                                      const std::map<std::string, int64_t Record::*>& members) {
  Format<Record> format;
  for (const auto& [name, position] : fields) {
    const auto [first_bit, width, is_signed] = position;
    format.push_back({members.at(name), {first_bit, width, is_signed}});
  }
  return format;
}

Decoder::Decoder(const FieldTable& table)
    : common_(bind(table.at("common"), kInstructionMembers)),
      transfer_(bind(table.at("transfer"), kInstructionMembers)),
      gemm_(bind(table.at("gemm"), kInstructionMembers)),
      alu_(bind(table.at("alu"), kInstructionMembers)),
      uop_(bind(table.at("uop"), kUopMembers)) {
  std::tie(opcode_.first_bit, opcode_.width, opcode_.is_signed) = table.at("common").at("opcode");
}

Instruction Decoder::decode(const Encoded& encoded) const {
  const int64_t opcode = opcode_.extract(encoded.words);
  const Format<Instruction>* format = &common_;
  if (opcode == kLoad || opcode == kStore) format = &transfer_;
  if (opcode == kGemm) format = &gemm_;
  if (opcode == kAlu) format = &alu_;
  Instruction insn{};
  for (const auto& [member, field] : *format) insn.*member = field.extract(encoded.words);
  return insn;
}

Indices Decoder::decode_uop(uint32_t word) const {
  const uint64_t wide = word;
  Indices uop{};
  for (const auto& [member, field] : uop_) uop.*member = field.extract(&wide);
  return uop;
}

}  // namespace vta

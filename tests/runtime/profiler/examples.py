"""A launch small enough to work out by hand."""

from tests.hw.checker.launches import alu, finish, gemm, load, load_uops, record, store
from tvm_ext.hw import Memory

EIGHT = {"iter_in": 8, "dst_factor_in": 1, "src_factor_in": 1}
SOURCES = ("first/x", "first/x", "first/w", "first/sum", "first/sum", "first/sum", "a/b/clip", "a/b/y", "")


def two_layers(sources=SOURCES):
    stream = [
        load(Memory.INP, 0, 8),  # 0..142
        load(Memory.INP, 8, 8, dram_base=4),  # ..284, and half of it for the second time
        load(Memory.WGT, 0, 2, dram_base=8, push_next=1),  # ..522
        load_uops(),  # 0..111
        gemm(**EIGHT, reset=1),  # ..169
        gemm(**EIGHT, iter_out=10, pop_prev=1),  # 522..652
        alu(**EIGHT, push_next=1),  # ..718
        store(0, 8, pop_prev=1, push_prev=1),  # ..814
        finish(pop_next=1),  # ..864
    ]
    return record(stream, sources=sources)
